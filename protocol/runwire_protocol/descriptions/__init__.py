"""The contract as AsyncAPI and OpenAPI documents, which are generated from its models."""
