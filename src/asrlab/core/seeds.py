"""Seeds derived from names, so that a resumed run needs no saved random state."""

import hashlib


def derive_seed(*names: object) -> int:
    """Return a 63-bit seed that depends only on `names`, the same in every process and release.

    For example, `derive_seed(seed, epoch, clip_id)` seeds one clip's augmentation in one epoch.
    """
    joined = "\0".join(map(str, names)).encode(errors="surrogatepass")
    digest = hashlib.blake2b(joined, digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1  # fits a signed 64-bit integer
