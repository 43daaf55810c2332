"""The life of an uploaded file: it is received, attached to threads, and erased."""
