"""A hash that stands for a value in what is stored."""


def digest(value: object) -> str:
    """A short hash of JSON-like data, which can be stored where the data may be secret."""
    import json
    from hashlib import sha256

    return sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:32]
