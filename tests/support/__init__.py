"""What the tests share: real servers, raw clients and a scripted model."""
