"""Sequence losses: CTC and the transducer's."""
