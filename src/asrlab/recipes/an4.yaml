# The best model for AN4 from scratch. Needs corpus_dir.
based_on: an4_conformer_ctc
