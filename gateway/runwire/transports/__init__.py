"""The WebSocket, SSE and plain HTTP: thin skins over the commands and the hub."""
