# Each stage's command, inputs, params and outputs. docs/architecture.md explains the rest.
# - A stage can read only the params that are listed for it.
# - Its file in data/scan has digests of its code and of the files that its params name.
# - Its file in .stamps records the finished run, so that Snakemake and DVC agree on what is stale.
# - `exec` makes it a direct child of the driver, so that it notices if the driver dies.
stages:
  scan:
    cmd: exec python3 workflow/launch.py scan
    always_changed: true
    outs:
      - data/scan:
          persist: true  # or a second, refused run would delete it under the first

  label:  # the scan file holds the entries of `mix` that have `label_from`, and their settings
    cmd: exec python3 workflow/launch.py label
    deps:
      - data/scan/label.json
    outs:
      - data/labels
      - .stamps/label.json

  manifests:
    cmd: exec python3 workflow/launch.py manifests
    deps:
      - data/scan/manifests.json
      - data/labels
    params:
      - corpus
      - corpora.${corpus}
      - sets
      - text
    outs:
      - data/manifests
      - .stamps/manifests.json

  normalizer:
    cmd: exec python3 workflow/launch.py normalizer
    deps:
      - data/scan/normalizer.json
      - data/manifests/train.jsonl
    params:
      - sample_rate
      - features
      - normalizer
      - init_from
    outs:
      - data/normalizer/mean_std.npz
      - .stamps/normalizer.json

  vocab:
    cmd: exec python3 workflow/launch.py vocab
    deps:
      - data/scan/vocab.json
      - data/manifests/train.jsonl
    params:
      - text
      - vocab
      - phones
    outs:
      - data/vocab
      - .stamps/vocab.json

  align:
    cmd: exec python3 workflow/launch.py align
    deps:
      - data/scan/align.json
      - data/manifests/train.jsonl
    params:
      - align
      - sample_rate
      - text
      - phones
    outs:
      - data/align/train.jsonl
      - .stamps/align.json

  lm:
    cmd: exec python3 workflow/launch.py lm
    deps:
      - data/scan/lm.json
      - data/manifests/train.jsonl
      - data/manifests/dev.jsonl  # read only under lm.interpolate
    params:
      - text
      - lm
    outs:
      - data/lm/lm.arpa
      - data/lm/lm.ngrams
      - .stamps/lm.json

  lexicon:
    cmd: exec python3 workflow/launch.py lexicon
    deps:
      - data/scan/lexicon.json
      - data/lm/lm.arpa
    params:  # the scan file holds whether `decoders` or `vocab.unit` asks for a lexicon
      - text
      - phones
    outs:
      - data/lexicon
      - .stamps/lexicon.json

  fetch:
    cmd: exec python3 workflow/launch.py fetch
    deps:
      - data/scan/fetch.json
    params:  # the scan file holds what the family asks to have fetched
      - model
    outs:
      - data/pretrained
      - .stamps/fetch.json

  train:
    cmd: exec python3 workflow/launch.py train
    deps:
      - data/scan/train.json
      - data/manifests/train.jsonl
      - data/manifests/dev.jsonl
      - data/normalizer/mean_std.npz
      - data/vocab
      - data/align/train.jsonl
      - data/pretrained
    params:
      - seed
      - language
      - model
      - models.${model}
      - lr
      - epochs
      - device
      - processes
      - precision
      - init_from
      - continue_from
      - sample_rate
      - text
      - vocab.unit
      - phones
      - features
      - filters
      - batching
      - augment
      - optimizer
      - schedule
      - training
      - selection
    outs:
      - results/train/model.safetensors
      - results/train/config.json
      - results/train/summary.json
      - results/train/curves.csv
      - .stamps/train.json

  tune:
    cmd: exec python3 workflow/launch.py tune
    deps:
      - data/scan/tune.json
      - data/manifests/dev.jsonl
      - data/normalizer/mean_std.npz
      - data/vocab
      - data/lm/lm.arpa
      - data/lm/lm.ngrams
      - data/lexicon
      - data/pretrained
      - results/train/model.safetensors
      - results/train/config.json
    params:
      - device
      - decoders
      - searches
      - decoding
    outs:
      - results/tune.json
      - .stamps/tune.json

  bundle:
    cmd: exec python3 workflow/launch.py bundle
    deps:
      - data/scan/bundle.json
      - data/manifests/train.jsonl
      - data/normalizer/mean_std.npz
      - data/vocab
      - data/lm/lm.arpa
      - data/lm/lm.ngrams
      - data/lexicon
      - data/pretrained
      - results/train/model.safetensors
      - results/train/config.json
      - results/tune.json
    params:
      - decoders
      - searches
      - decoding.piece_seconds
    outs:
      - results/model
      - .stamps/bundle.json

  decode:
    matrix:
      set: ${sets.scored}
      decoder: ${decoders}
    cmd: exec python3 workflow/launch.py decode@${key}
    deps:
      - data/scan/decode.json
      - data/manifests/${item.set}.jsonl
      - results/model
    params:
      - device
      - processes
      - decoding
    outs:
      - results/decode/${key}/hyp.jsonl
      - .stamps/decode@${key}.json

  score:
    cmd: exec python3 workflow/launch.py score
    deps:
      - data/scan/score.json
      - data/manifests
      - results/decode
    params:  # the scan file holds all params of earlier stages, which this one records
      - decoders
      - sets
      - text
      - phones
    outs:
      - results/scores.json
      - results/utterances.jsonl
      - results/params.json
      - .stamps/score.json
    metrics:
      - results/metrics.json:
          cache: false

  report:
    cmd: exec python3 workflow/launch.py report
    deps:
      - data/scan/report.json
      - data/manifests
      - data/lm/lm.arpa
      - results/train/summary.json
      - results/train/curves.csv
      - results/scores.json
      - results/utterances.jsonl
      - results/params.json
    params:
      - report
    outs:
      - results/report.html
      - results/tables
      - .stamps/report.json

plots:
  - loss:
      x: epoch
      y:
        results/train/curves.csv: [train_loss, dev_loss]
  - dev_error:
      x: epoch
      y:
        results/train/curves.csv: [dev_wer, dev_cer]
