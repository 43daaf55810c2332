"""Runwire inside the test's own process, on a real loopback port."""

from aiohttp import web

from benchmarks.ports import free_port


class Server:
    def __init__(self, graphs, auth, settings):
        self.graphs = graphs
        self.auth = auth
        self.settings = settings
        self.port = free_port()
        self._runner = None

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def ws_url(self):
        return f"ws://127.0.0.1:{self.port}/ws"

    async def start(self):
        """Start, or start again on the same port and database."""
        # Imported here so that tests of the protocol alone don't load the server.
        from runwire import Settings, create_app

        self.app = create_app(self.graphs, auth=self.auth, settings=Settings(**self.settings))
        runner = web.AppRunner(self.app, access_log=None, shutdown_timeout=5)
        await runner.setup()
        self._runner = runner
        await web.TCPSite(runner, "127.0.0.1", self.port).start()

    async def stop(self):
        """Stop as SIGTERM does. A step held at a gate is cut after `drain_timeout`."""
        from runwire.app import drain

        runner, self._runner = self._runner, None
        if runner:
            try:
                await drain(self.app)
            finally:
                await runner.cleanup()

    async def restart(self, graphs=None, **settings):
        await self.stop()
        self.graphs = graphs or self.graphs
        self.settings |= settings
        await self.start()
