# Stamps decide what is stale and a project lock keeps runs apart (docs/architecture.md), so
# Snakemake's own records are switched off. These cannot be set from inside the Snakefile.
rerun-triggers: [mtime]
ignore-incomplete: true
nolock: true
