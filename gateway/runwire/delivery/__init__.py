"""The read path: from committed events to each connection, at its own pace."""
