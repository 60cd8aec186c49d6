# The recipe to start with on AN4, from scratch.
based_on: an4_conformer_ctc
