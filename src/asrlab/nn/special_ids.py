"""The ids of the special tokens in the networks that are trained here from scratch.

The `vocab` stage gives one token all of these roles. Code names the role that it means, because a
tokenizer that comes with a checkpoint may keep them apart (see `text/tokenizer.py`).
"""

BLANK_ID = 0  # what CTC and a transducer emit for a frame with no new token
START_ID = 0  # the first input of an attention decoder or of a transducer's predictor
END_ID = 0  # the token with which an attention decoder or a translator ends a text
