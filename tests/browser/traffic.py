"""What goes over a page's links. The page tells, since Firefox's driver is blind to sockets."""

_TELL_SENT = """
const { send } = WebSocket.prototype;
WebSocket.prototype.send = function (text) {
  commandSent(text);
  send.call(this, text);
};
const post = fetch;
window.fetch = (url, options) => {
  if (String(url).endsWith("/commands")) commandSent(options.body);
  return post(url, options);
};
"""
_TELL_RECEIVED = """
window.WebSocket = class extends WebSocket {
  constructor(...given) {
    super(...given);
    this.addEventListener("message", ({ data }) => frameReceived(data));
  }
};
"""
_TELL_CONNECTIONS = """
for (const name of ["WebSocket", "EventSource"]) {
  window[name] = new Proxy(window[name], {
    construct: (Kind, given) => (connectionOpened(name), new Kind(...given)),
  });
}
"""


async def on_command_sent(page, listener):
    """By either transport, since a page that was cut off may come back over SSE."""
    await page.expose_function("commandSent", lambda text: listener(text))
    await page.add_init_script(_TELL_SENT)


async def on_frame_received(page, listener):
    await page.expose_function("frameReceived", lambda text: listener(text))
    await page.add_init_script(_TELL_RECEIVED)


async def on_connection(page, listener):
    await page.expose_function("connectionOpened", lambda kind: listener(kind))
    await page.add_init_script(_TELL_CONNECTIONS)
