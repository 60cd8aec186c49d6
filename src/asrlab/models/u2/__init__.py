"""U2 and U2++: one encoder under both CTC and attention decoders, trained on varying chunks."""
