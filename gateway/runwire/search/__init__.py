"""Finding threads by their words. `store/search/` has the index itself."""
