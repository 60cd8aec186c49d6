"""Random streams that are named, not carried along, so a resumed run draws the same numbers."""

import hashlib


def derive_seed(*names: object) -> int:
    """A 63-bit seed that depends only on `names`, the same in every process and release."""
    digest = hashlib.blake2b(
        "\0".join(map(str, names)).encode(errors="surrogatepass"), digest_size=8
    ).digest()
    return int.from_bytes(digest, "little") >> 1
