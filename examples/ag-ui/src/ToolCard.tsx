/** Of the agent's own tools, a page gets a summary and a status in place of the result. */
export function ToolCard({ name, result }: { name: string; result?: string }) {
  const card = result?.startsWith('{"status"') ? JSON.parse(result) : {};
  return (
    <div className="tool">
      {card.summary ?? name} · {card.status ?? result ?? "pending"}
    </div>
  );
}
