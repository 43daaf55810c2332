// The token is kept for this tab only. Changing it reloads the page, so that nothing that one
// person was shown is left for the next.

const KEY = `runwire:token:${location.pathname}`;

export function savedToken(): string | undefined {
  return sessionStorage.getItem(KEY) ?? undefined;
}

export function signIn(token: string): void {
  sessionStorage.setItem(KEY, token);
  location.reload();
}

export function signOut(): void {
  sessionStorage.removeItem(KEY);
  history.replaceState(null, "", location.pathname);
  location.reload();
}
