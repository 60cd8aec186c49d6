# The best model for AN4 from scratch.
based_on: an4_conformer_ctc
