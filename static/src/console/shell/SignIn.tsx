import { type SubmitEvent, useId, useState } from "react";
import logo from "../logo.svg";
import { savedToken, signIn } from "./token";

export function SignIn() {
  const id = useId();
  const [error, setError] = useState(savedToken() && "That token was refused, or has expired.");

  function submit(event: SubmitEvent<HTMLFormElement>) {
    event.preventDefault();
    const token = String(new FormData(event.currentTarget).get("token"))
      .trim()
      .replace(/^Bearer\s+/i, "");
    // Anything else can't go in a header, and is a slip in copying.
    if (/^[ -~]+$/.test(token)) signIn(token);
    else setError("A token holds only ASCII characters. Try copying it again.");
  }

  return (
    <main className="gate">
      <form className="card form" onSubmit={submit}>
        <img src={logo} alt="" />
        <h1>Sign in to Runwire</h1>
        <p className="muted">
          This server needs an access token. Whoever runs it can make one with{" "}
          <code>runwire token</code>.
        </p>
        <div className="field">
          <label htmlFor={id}>Token</label>
          <input
            id={id}
            name="token"
            type="password"
            autoComplete="off"
            required
            aria-describedby={`${id}-error`}
          />
          <p id={`${id}-error`} className="field-error" role="alert">
            {error}
          </p>
        </div>
        <button type="submit" className="primary">
          Sign in
        </button>
      </form>
    </main>
  );
}
