"""Upper limits of the params, far above what any published model uses.

They turn a slip of the keyboard or a damaged `config.json` into a message, where it would otherwise
exhaust the memory or never end.
"""

MAX_NUMBER = 10**10  # the magnitude of any param without a tighter limit
MAX_LAYERS = 256  # blocks or layers in one stack
MAX_WIDTH = 1 << 14  # channels
MAX_INNER_WIDTH = 1 << 17  # channels inside a feed-forward module
MAX_KERNEL = 1024  # frames or tokens that one layer spans, or the spacing of its taps
MAX_FACTOR = 64  # a stride, or a factor on a width or a length
MAX_FRAMES = 100_000  # of context, which is over an hour of encoder frames
MAX_TOKENS = 10**7  # in a vocabulary
MAX_REPEATS = 10_000  # of something that is done for each clip, frame or batch
MAX_PROCESSES = 4096  # or threads, on one machine
MAX_SEARCH_WEIGHT = 10_000  # a weight or bonus; far above it, float32 loses the acoustic score
