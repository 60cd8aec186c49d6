# The committed params: Conformer-CTC on synthetic English commands. Sized for a CPU.
