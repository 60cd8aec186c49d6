# Everything that decides a run. `asrlab recipe` rewrites it; docs/params.md explains it.
seed: 1
corpus: synthetic             # one of `corpora` below
corpus_dir: null              # its folder or list; null downloads a public one
model: conformer_ctc          # one of `models` below
lr: 0.01
epochs: 12
decoders: [beam, greedy]      # from `searches`; the first gives the headline figure
device: auto                  # auto, cpu, cuda
processes: auto               # that share each batch; auto: one per GPU, else one
precision: auto               # fp32, bf16, fp16; auto: fp32 on a CPU, 16 bits on a GPU
init_from: null               # a bundle to fine-tune
continue_from: null           # a checkpoint of a run with other params or code
align: false                  # force-align the training clips, for splicing or a frame loss
sample_rate: 16000            # all audio is resampled to it
format_version: 1

sets:                         # Which clips train, steer and score
  train: []                   # subsets of the corpus; empty: those whose names say so
  dev: null                   # the subset that drives choices; null: likewise
  test: null
  scored: [dev, test]         # add subsets to report under their own names
  split_by: auto              # auto, speaker, recording, clip: where the corpus has no dev or test
  dev_share: 0.1
  test_share: 0.1
  dev_file: null              # freeze the set: its ids, or a copy of its manifest
  test_file: null
  max_rejected: 0.05          # stop if a larger share of the clips is faulty

text:                         # How transcripts are normalised
  unicode_form: NFKC          # NFKC, NFC
  case: lower                 # lower, upper, keep
  punctuation: remove         # remove, keep
  tags: remove                # remove, keep: [laughs], <noise>
  numbers: null               # spell digits out in this language, such as en

vocab:
  unit: char                  # char, word, bpe, unigram
  size: null                  # needed for bpe and unigram; a cap for the others
  alphabet: null              # char only: exactly these, and no <unk>
  vocab_file: null            # use these tokens instead of estimating them
  pieces_file: null           # the SentencePiece model that goes with them

phones:                       # For models with a phone head
  source: auto                # espeak, pinyin, lexicon, none; auto: pinyin for Han, else espeak
  language: en-us             # espeak-ng voice
  lexicon_file: null          # relative to the project or the corpus

features:
  kind: fbank                 # fbank (Kaldi), mel (NeMo), spectrogram, mfcc, waveform
  mels: 40
  window_ms: 25.0
  hop_ms: 10.0
  cepstra: 13                 # mfcc only
  deltas: 0                   # orders of time derivatives to append
  dither: 0.0                 # in training only; in steps of a 16-bit sample
  normalize: global           # global, utterance, or utterance_mean (own mean, global std)

normalizer:
  statistics_file: null       # use these instead of estimating them

filters:                      # For training clips only; null: no limit
  min_seconds: 0.0
  max_seconds: 30.0
  min_tokens: 0
  max_tokens: null
  min_tokens_per_second: 0.0
  max_tokens_per_second: null

batching:
  size: 30.0
  unit: seconds               # seconds (padded), utterances
  sampler: buckets            # buckets, instance_shuffle, batch_shuffle, batch_shuffle_clipped
  sortagrad: false            # the first epoch goes from shortest to longest
  drop_last: false            # leave out the clips that do not fill a batch

augment:
  speeds: [0.9, 0.95, 1.0, 1.05, 1.1]  # one is drawn per clip and epoch
  gain_db: 6.0                # volume changes by up to this much, either way
  gain_centre_db: 0.0         # from this
  shift_ms: [0.0, 0.0]        # least and most; positive is earlier
  impulse_file: null          # a manifest of room responses
  noise_file: null            # a manifest of noise recordings
  noise_snr_db: [5.0, 20.0]
  resample_rates: []          # pass through one of these, such as 8000
  level_db: null              # online normalisation to this level; null: none
  level_prior_db: -20.0       # what it assumes at the start
  level_prior_samples: 1600.0  # and with what weight
  freq_masks: 2               # SpecAugment
  freq_mask_bins: 6           # widest frequency mask
  time_masks: 2
  time_masks_per_frame: null  # fewer for short clips; null: always all
  time_mask_frames: 15        # longest time mask
  time_mask_share: 0.1        # and at most this share of the clip
  time_warp_frames: 0         # a point moves by up to this
  substitutions: 0            # spans overwritten with earlier frames
  substitution_frames: 30     # longest such span
  join_share: 0.0             # of clips that get another one appended
  join_seconds: 20.0          # if the two last no longer than this
  splice_share: 0.0           # of clips that give way to words cut from others
  splice_words: 2             # most words in a row from one clip
  splice_same_speaker: 0.5    # share of those clips that keep to one speaker
  splice_balance: 0.5         # 0: words come as often as said; 1: all equally often
  chances:                    # that a clip gets each change that is set up above
    speed: 1.0
    shift: 1.0
    impulse: 0.5
    noise: 0.5
    resample: 0.5
    level: 1.0
    gain: 1.0
    spectrum: 1.0             # masks, warp and substitutions
  paddle_file: null           # Paddle's augmentation JSON, in place of all but joining and splicing

optimizer:
  name: muon                  # muon, novograd, adam, adamw, sgd
  weight_decay: 0.05
  betas: [0.9, 0.98]
  epsilon: 1.0e-08
  momentum: 0.95              # muon and sgd
  adamw_fraction: 0.15        # muon: share of lr for all that is not a matrix
  grad_averaging: false       # novograd
  clip_norm: 5.0              # of the whole gradient; null: no clipping

schedule:
  name: linear                # linear, noam, warmup, polynomial, exponential, step, cosine, constant
  warmup_steps: 60
  decay_share: 0.7            # linear: the last part of the run, falling to 0
  width: 256                  # noam: the d of d^-0.5
  power: 2.0                  # polynomial
  gamma: 0.83                 # exponential: factor per epoch
  milestones: [50, 100]       # step: after these epochs...
  factors: [0.5, 0.2]         # ...lr is multiplied by these

training:                     # Memory, speed and frozen parts
  nodes: 1                    # machines, each with `processes` workers
  accumulate: 1               # passes that a worker cuts its share of a batch into
  max_lattice: null           # cut further: clips x seconds x tokens a pass
  recompute: false            # activation checkpointing: less memory, more time
  compile: false              # torch.compile
  strict: false               # repeatable on a GPU too, and slower
  freeze: []                  # parts that do not learn, as `asrlab summary` names them

selection:                    # Which weights become the model
  evaluate: epoch             # on dev: epoch, never, or every so many steps
  metric: wer                 # wer, cer, loss: which weights are best
  average: 0                  # take the mean of this many best; 0: the last weights
  ema: null                   # judge a moving average with this decay
  patience: null              # stop after this many evaluations with no new best

lm:                           # The n-gram language model of the beam searches
  unit: word                  # word, char
  order: 3
  prune: [0]                  # drop 2-grams, 3-grams... seen at most this often
  text_files: []              # more text, one sentence per line
  arpa_file: null             # use this model instead of estimating one

decoding:
  size: 120.0                 # of a batch
  unit: seconds               # seconds (padded), utterances
  stream: false               # score the model as it streams
  chunk: null                 # of that stream, in frames; null: the model's own
  piece_seconds: null         # long audio is cut into these; null: as in training
  tune_clips: 500             # most dev clips that `tune` uses

report:
  audio: null                 # embed speech and spectrograms; null: unless corpus is custom
  audio_clips: 10             # the worst dev clips that get them
  rows: 20                    # of each list on the page; the CSV files have all

searches:
  attention:
    size: 16                  # texts kept
    margin: 15.0              # skip tokens this far below the likeliest, in nats
    lm_weight: null           # null: tuned on dev
    word_bonus: null          # null: tuned on dev
    known_words: false        # give only words of the language model, and hotwords
    hotword_bonus: 1.5        # per character of a matched hotword
  beam:
    size: 16                  # texts kept
    margin: 15.0              # skip tokens this far below the likeliest, in nats
    lm_weight: null           # null: tuned on dev
    word_bonus: null          # null: tuned on dev
    known_words: false        # give only words of the language model, and hotwords
    hotword_bonus: 1.5        # per character of a matched hotword
    text_margin: 10.0         # CTC, transducer: drop texts this far behind
    max_symbols: 10           # transducer: most tokens per frame
  ctc_greedy: {}
  greedy:
    max_symbols: 10           # transducer: most tokens per frame
  rescore:
    size: 16                  # texts kept
    margin: 15.0              # skip tokens this far below the likeliest, in nats
    lm_weight: null           # null: tuned on dev
    word_bonus: null          # null: tuned on dev
    known_words: false        # give only words of the language model, and hotwords
    hotword_bonus: 1.5        # per character of a matched hotword
    attention_weight: 0.5     # share of the decoders; CTC has the rest

corpora:
  aishell: {}
  an4:
    dev_speakers: 8           # held out of the 74 training speakers
  commonvoice:
    all_validated: false      # also train on validated clips of other speakers and texts
  custom:
    format: auto              # auto, table, jsonl, kaldi, lhotse, beside
    lists: {}                 # such as {train: a.csv, test: b.csv}; empty: find them
    columns:                  # a name, or a position from 1; null: the usual names
      path: null
      text: null
      id: null
      speaker: null
      start: null
      end: null
      duration: null
      channel: null
      split: null
    first_channel: null       # 0, 1: how a table counts; null: tell
    run_commands: false       # run the piped commands of a Kaldi or Lhotse list
    aligner:                  # for transcripts without times
      model_from: null        # a bundle; null: long recordings need times
      over_seconds: 30.0      # cut recordings longer than this
      clip_seconds: 12.0      # into clips of at most this
      least_score: 0.6        # 1 - the aligner's CER on a clip
  librispeech:
    subsets: []               # to download and read; empty: those there, or else all
  synthetic:
    language: en              # en, zh (Mandarin)
    train_clips: 1000
    dev_clips: 120
    test_clips: 120

models:                       # Only the section that `model` names affects a run
  chunk_conformer:
    encoder:
      width: 96
      heads: 4
      feed_forward: 256       # inner width
      macaron: false          # two half-step feed-forwards around the block, not one after
      kernel: 15              # of the convolution; 0 makes it a Transformer
      conv_first: true        # convolution before attention
      conv_norm: layer        # batch, layer
      conv_expansion: 1       # above 1: a pointwise layer this much wider follows it
      causal: true            # the convolution sees no later frame
      positions: none         # none, absolute, relative
      dropout: 0.0
      blocks: 3
      subsampling_channels: [16, 32]
      middle_block: 2         # a second CTC loss after this block; null: none
      middle_weight: 0.3      # its share of the CTC loss
    window: 36                # earlier frames that attention sees
    delay: 4                  # frames that the picker waits before it names a phone
    picker_blocks: 1
    helper_blocks: 1
    decoder_blocks: 1
    look_ahead: 8             # picked frames, in each decoder block
    tokens_per_pick: 3        # 1 suits Mandarin; English has more letters than phones
    text_file: null           # sentences without audio; null: the transcripts
  conformer_ctc:
    encoder:
      width: 96
      heads: 4
      feed_forward: 256
      macaron: false
      kernel: 15
      conv_first: true
      conv_norm: batch
      conv_expansion: 1
      causal: false
      positions: none
      dropout: 0.1
      blocks: 4
      subsampling_channels: [16, 32]
      middle_block: 2
      middle_weight: 0.3
    ctc_units: text           # text, or phone with a translator to text
    head_blocks: 0            # blocks of the CTC head; they see the whole clip
    translator_blocks: 2
    slots_per_phone: 3        # text tokens that the translator can give per phone
    stream_frames: null       # encode pieces of this many frames alone
    frame_weight: 0.0         # of a loss on each frame's phone state; needs align
    frame_classes: 160        # its outputs: at least 3 for each phone, and 1
  deepspeech2:
    conv_layers: 2
    conv_channels: 16
    first_kernel: [5, 7]      # frequency, time
    later_kernel: [5, 3]
    stride: 4                 # in time, of the first convolution; each one halves frequency
    cell: gru                 # gru, lstm, rnn (clipped ReLU)
    recurrent_layers: 2
    width: 128                # per direction
    bidirectional: true       # false is the streaming form
    dropout: 0.1
  jasper:
    stride: 4                 # of the prologue
    prologue:
      kernel: 11
      channels: 160
      dilation: 1
      dropout: 0.05
    body:                     # B is the number of these rows times `repeats`
      - {kernel: 9, channels: 160, dilation: 1, dropout: 0.05}
      - {kernel: 11, channels: 160, dilation: 1, dropout: 0.05}
      - {kernel: 13, channels: 160, dilation: 1, dropout: 0.05}
      - {kernel: 15, channels: 160, dilation: 1, dropout: 0.05}
      - {kernel: 17, channels: 160, dilation: 1, dropout: 0.05}
    repeats: 1                # blocks per row
    convolutions: 2           # per block: the R of BxR
    epilogue:
      - {kernel: 1, channels: 256, dilation: 1, dropout: 0.05}
    residual: plain           # plain, dense, none
    separable: true           # depthwise then pointwise, as in QuartzNet; not the prologue
  pretrained:
    source: facebook/wav2vec2-base-960h  # a Hugging Face id or a folder
    revision: main            # a branch, tag or commit of that id
    layers: null              # keep only this many, from the bottom; null: all
    freeze_front: true        # the convolutions and the position embedding
    frozen_layers: 8          # and this many of the lowest layers
    cached_variants: 1        # augmented forms of a clip kept frozen; 0: no cache
    encoder_lr: 0.1           # share of lr; the head has all of it
    dropout: 0.1
    mask_share: 0.05          # of the frames that enter the trained layers
    architecture: {}          # changes to the checkpoint's config.json
  transducer:
    encoder:
      width: 96
      heads: 4
      feed_forward: 256
      macaron: false
      kernel: 15
      conv_first: true
      conv_norm: batch
      conv_expansion: 1
      causal: false
      positions: none
      dropout: 0.1
      blocks: 4
      subsampling_channels: [16, 32]
      middle_block: 2
      middle_weight: 0.3
    chunk: null               # the causal form: frames per attention chunk
    left_chunks: null         # earlier chunks that attention sees; null: all
    predictor: stateless      # lstm, stateless
    context: 3                # tokens that the stateless predictor sees
    embedding: 32
    predictor_width: 96
    joint_width: 96
    band: 5                   # tokens per frame that the pruned loss joins; null: exact
    simple_weight: 0.3        # share of the simple joint, which finds them
    ctc_weight: 0.5           # share of the auxiliary CTC loss; 0: none
  u2:
    encoder:
      width: 96
      heads: 4
      feed_forward: 256
      macaron: false
      kernel: 15
      conv_first: true
      conv_norm: layer
      conv_expansion: 1
      causal: true
      positions: none
      dropout: 0.1
      blocks: 4
      subsampling_channels: [16, 32]
      middle_block: 2
      middle_weight: 0.3
    dynamic_chunks: true      # train on random chunk sizes; needs a causal encoder
    left_chunks: null         # earlier chunks that attention sees; null: all
    decoder_blocks: 1
    reverse_blocks: 1         # the right-to-left decoder of U2++; 0: none
    ctc_weight: 0.5           # the rest goes to the decoders
    reverse_weight: 0.3       # the right-to-left share of that rest
    label_smoothing: 0.1
