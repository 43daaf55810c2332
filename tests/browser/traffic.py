"""What a page sends. The page itself tells, since Firefox's driver reports nothing of sockets."""

_TELL_FRAMES = """
const { send } = WebSocket.prototype;
WebSocket.prototype.send = function (text) {
  frameSent(text);
  send.call(this, text);
};
"""
_TELL_CONNECTIONS = """
for (const name of ["WebSocket", "EventSource"]) {
  window[name] = new Proxy(window[name], {
    construct: (Kind, given) => (connectionOpened(name), new Kind(...given)),
  });
}
"""


async def on_frame_sent(page, listener):
    await page.expose_function("frameSent", lambda text: listener(text))
    await page.add_init_script(_TELL_FRAMES)


async def on_connection(page, listener):
    await page.expose_function("connectionOpened", lambda kind: listener(kind))
    await page.add_init_script(_TELL_CONNECTIONS)
