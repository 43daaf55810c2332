"""Tokens as an identity provider would sign them."""

import time

import jwt

SECRET = "a-secret-that-only-these-tests-use-" + "x" * 32


def mint(subject="alice", *scopes, key=SECRET, algorithm="HS256", key_id=None, **claims):
    """A token that lasts an hour. A claim given as None is left out."""
    claims = {"sub": subject, "scope": " ".join(scopes), "exp": time.time() + 3600, **claims}
    return jwt.encode(
        {name: value for name, value in claims.items() if value is not None},
        key,
        algorithm,
        headers={"kid": key_id} if key_id else None,
    )
