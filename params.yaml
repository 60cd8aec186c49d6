# Everything that decides a run. `asrlab recipe` rewrites it; docs/params.md explains it.
seed: 1                       # seed of every random draw
corpus: synthetic             # the speech to use: a name from `corpora` below
corpus_dir: null              # the corpus's folder or list; null: download or generate it
mix: []                       # more training corpora, each as {corpus_dir, weight, label_from}
language: null                # the language that is spoken, such as nl; null: not stated
model: conformer_ctc          # the model family: a name from `models` below
lr: 0.01                      # learning rate, which `schedule` scales at each step
epochs: 12                    # passes over the training set
decoders: [beam, greedy]      # names from `searches` below; the first gives the main WER
device: auto                  # where to compute: cpu, cuda, or auto (a GPU if there is one)
processes: auto               # processes that share each batch; auto: one per GPU, else one
precision: auto               # arithmetic: fp32, bf16, fp16; auto: fp32 on a CPU, 16 bits on a GPU
init_from: null               # a bundle, or Hugging Face id or folder, to fine-tune; null: none
continue_from: null           # a checkpoint to resume, from a run with other params or code
# force-align the training clips, for cutting, splicing or a frame loss
align: false
sample_rate: 16000            # all audio is resampled to this rate, in Hz
format_version: 1             # version of this file's format; do not edit

# Which clips form the train, dev and test sets
sets:
  train: []                   # corpus subsets to train on; empty: those named like train
  dev: null                   # corpus subset to tune on; null: those named like dev or val
  test: null                  # corpus subset to test on; null: those named like test or eval
  scored: [dev, test]         # sets to score: dev, test, then any further corpus subsets
  # unit held out for a missing dev or test: auto, speaker, recording, clip
  split_by: auto
  dev_share: 0.1              # share of training data held out if the corpus has no dev set
  test_share: 0.1             # share of training data held out if the corpus has no test set
  dev_file: null              # file that freezes the dev set: its ids, or a copy of its manifest
  test_file: null             # file that freezes the test set: its ids, or a copy of its manifest
  exclude: []                 # ids of clips to leave out, such as wrong transcripts
  max_rejected: 0.05          # largest share of faulty clips; with more, the run stops

# How the corpora of `mix` that have `label_from` are labelled
labels:
  clip_seconds: 20.0          # longer recordings are cut at pauses into clips of at most this
  recheck_share: 0.25         # share of clips, the least confident, that are decoded again, slower
  min_confidence: 0.6         # drop a label whose words have a lower mean confidence
  min_agreement: 0.9          # drop a rechecked label if 1 - the CER between its two texts is lower

# How transcripts are normalised
text:
  unicode_form: NFKC          # NFKC, NFC: NFKC also folds ligatures, full-width forms and digits
  case: lower                 # letter case: lower, upper, keep
  punctuation: remove         # remove, keep; what belongs to a word or a number always stays
  tags: remove                # remove, keep: non-speech tags such as [laughs] and <noise>
  # spell digits out: auto (in `language`), or a code such as en; null: no
  numbers: null
  language: null              # rules for case and numbers; null: those of `language`
  rules: 2                    # edition of the normaliser; 1 only to repeat an older run

# The tokens that the model writes text with
vocab:
  unit: char                  # kind of token: char, word, bpe, unigram, phone
  size: null                  # number of tokens: needed for bpe and unigram, else a cap
  alphabet: null              # exact characters of a char vocabulary, which then has no <unk>
  vocab_file: null            # token list to import; null: build one from the transcripts
  pieces_file: null           # SentencePiece model of a bpe or unigram vocab_file
  # most transcripts to build it from; null: 100,000 from shards, else all
  sample_clips: null

# Pronunciations, for phone heads and alignment
phones:
  # espeak, cmudict, pinyin, lexicon, none; auto: pinyin for Han, else espeak
  source: auto
  language: en-us             # espeak-ng voice for pronunciations; en-us gives way to `language`
  lexicon_file: null          # pronunciation lexicon, relative to the project or the corpus
  # espeak gives the words that lexicon_file lacks; with cmudict it always does
  espeak_fallback: false
  stress: false               # cmudict's vowels keep their stress digits
  # all, main: pronunciations that align picks among; auto: all with cmudict only
  variants: auto
  # none, final, all: phones that are marked with their place in the word
  word_positions: none

# The acoustic features that the model reads
features:
  # fbank (Kaldi), sherpa, mel (NeMo), spectrogram, mfcc, waveform, whisper_mel
  kind: fbank
  mels: 40                    # number of mel filters
  window_ms: 25.0             # length of the analysis window; sherpa: always 25
  hop_ms: 10.0                # time from one frame to the next; sherpa: always 10
  cepstra: 13                 # cepstral coefficients kept when kind is mfcc
  deltas: 0                   # append time derivatives: 1 for deltas, 2 for delta-deltas
  dither: 0.0                 # std of noise added in training, in steps of a 16-bit sample
  normalize: global           # CMVN: global, utterance, utterance_mean (with the global std)

# The mean and variance that normalise the features (CMVN)
normalizer:
  statistics_file: null       # CMVN statistics to import; null: estimate them on train
  sample_clips: null          # most clips to estimate them on; null: 10,000 from shards, else all

# Which training clips to leave out
filters:
  min_seconds: 0.0            # shortest training clip, in seconds
  max_seconds: 30.0           # longest training clip, in seconds
  min_tokens: 0               # fewest tokens in a training transcript
  max_tokens: null            # most tokens in a training transcript
  min_tokens_per_second: 0.0  # slowest speech in a training clip
  max_tokens_per_second: null  # fastest speech in a training clip

# How training clips are put into batches
batching:
  size: 30.0                  # largest batch, in `unit`, summed over all processes
  unit: seconds               # unit of the batch size: seconds (padding included), utterances
  # batch order: buckets, instance_shuffle, batch_shuffle, batch_shuffle_clipped
  sampler: buckets
  sortagrad: false            # the first epoch goes from the shortest clip to the longest
  drop_last: false            # leave out the clips that do not fill a batch
  # read the training set through a shuffle buffer; auto: if it is in shards
  stream: auto
  buffer_clips: 2000          # clips in that buffer, which holds at least 50 batches

# Random changes to the training clips
augment:
  speeds: [0.9, 0.95, 1.0, 1.05, 1.1]  # speed factors; one is drawn per clip and epoch
  gain_db: 6.0                # random gain: most dB above or below gain_centre_db
  gain_centre_db: 0.0         # middle of the range of the random gain
  shift_ms: [0.0, 0.0]        # range of the random time shift; positive is earlier
  impulse_file: null          # manifest of room impulse responses; null: no reverberation
  noise_file: null            # manifest of noise recordings; null: no added noise
  noise_snr_db: [5.0, 20.0]   # range of the signal-to-noise ratio of added noise
  resample_rates: []          # sample rates to pass clips through, such as 8000 for telephones
  level_db: null              # target of automatic gain control, in dBFS; null: off
  level_prior_db: -20.0       # level that gain control assumes at the start of a clip
  level_prior_samples: 1600.0  # weight of level_prior_db, in samples
  freq_masks: 2               # SpecAugment: frequency masks per clip
  freq_mask_bins: 6           # widest frequency mask
  time_masks: 2               # SpecAugment: time masks per clip
  time_masks_per_frame: null  # cap on time masks, so short clips get fewer; null: no cap
  time_mask_frames: 15        # longest time mask
  time_mask_share: 0.1        # longest time mask, as a share of the clip
  time_warp_frames: 0         # SpecAugment: largest time warp; 0: off
  substitutions: 0            # SpecSub: spans per clip overwritten with earlier frames
  substitution_frames: 30     # longest span that SpecSub overwrites
  join_share: 0.0             # share of clips that get another clip appended
  join_seconds: 20.0          # longest clip that joining may make
  # cut clips between words into pieces about this long; null: whole clips
  cut_seconds: null
  splice_share: 0.0           # share of clips replaced by ones spliced from words of other clips
  splice_words: 2             # most consecutive words that splicing takes from one clip
  splice_same_speaker: 0.5    # share of spliced clips whose words all come from one speaker
  splice_balance: 0.5         # splicing draws words: 0, by their frequency; 1, all equally often
  chances:                    # how often a clip gets each augmentation that is set up
    speed: 1.0                # probability of speed perturbation
    shift: 1.0                # probability of a time shift
    impulse: 0.5              # probability of reverberation
    noise: 0.5                # probability of added noise
    resample: 0.5             # probability of passing through another sample rate
    level: 1.0                # probability of automatic gain control
    gain: 1.0                 # probability of a random gain
    spectrum: 1.0             # probability of SpecAugment and SpecSub
  paddle_file: null           # Paddle's augmentation JSON; replaces all but joining and splicing

# How gradients update the weights
optimizer:
  name: muon                  # the optimiser: muon, novograd, adam, adamw, scaled_adam, sgd
  weight_decay: 0.05          # weight decay; muon applies it to matrices only, scaled_adam to none
  betas: [0.9, 0.98]          # decay of the gradient's first and second moment
  epsilon: 1.0e-08            # added to the denominator of an adaptive update
  momentum: 0.95              # momentum of muon and sgd
  adamw_fraction: 0.15        # muon: share of lr for the weights that AdamW trains
  grad_averaging: false       # novograd: scale each gradient by 1 - the first beta
  clip_norm: 5.0              # largest norm of the whole gradient; null: no clipping

# How the learning rate changes over a run
schedule:
  # schedule: linear, noam, warmup, polynomial, exponential, step, cosine, eden, constant
  name: linear
  warmup_steps: 60            # steps over which the learning rate rises from 0
  decay_share: 0.7            # linear: share of the run, at its end, in which lr falls to 0
  width: 256                  # noam: lr is divided by the square root of this model width
  power: 2.0                  # polynomial: exponent of the decay
  gamma: 0.83                 # exponential: factor on lr per epoch
  milestones: [50, 100]       # step: epochs after which lr changes
  factors: [0.5, 0.2]         # step: factor on the initial lr after each milestone
  decay_steps: 7500.0         # eden: steps after which lr falls as 1 / sqrt(step)
  decay_epochs: 3.5           # eden: epochs after which lr also falls as 1 / sqrt(epoch)

# Training's memory, speed, frozen parts and added losses
training:
  nodes: 1                    # machines that train, each with `processes` processes
  accumulate: 1               # micro-batches that each process splits its share of a batch into
  max_lattice: null           # most clips x seconds x tokens in a micro-batch; null: no limit
  recompute: false            # activation checkpointing: less memory, more time
  compile: false              # compile each block of the model with torch.compile
  cuda_graphs: false          # on a GPU, replay the encoder's kernels from CUDA graphs
  strict: false               # deterministic kernels: slower, but a GPU run repeats exactly
  freeze: []                  # parts that do not learn, as `asrlab summary` names them
  frame_weight: 0.0           # weight of a loss on each frame's phone state; needs align; 0: none
  ctc_crf:                    # Sequence training with CTC-CRF
    enabled: false            # train a CTC head over phones or characters with CTC-CRF
    # share of the run's steps that keep plain CTC; 0: CTC-CRF from the first
    start: 0.5
    ctc_weight: 0.05          # weight of the plain CTC that is added to CTC-CRF
    order: 3                  # order of the denominator's n-gram of the training targets
    # the head to train: text, phone, or auto (phone if the model has that head)
    head: auto
  consistency:                # Consistency-regularised CTC
    # weight of the divergence between two views of a clip, such as 0.2; 0: none
    weight: 0.0
    warmup_steps: 2000        # steps over which that weight rises from 0

# Which weights become the model
selection:
  evaluate: epoch             # when to evaluate on dev: epoch, never, or every so many steps
  # size of the dev sample to evaluate on; all; auto: 5% of train, at least 15
  dev_minutes: auto
  metric: wer                 # dev figure that ranks the weights: wer, cer, loss
  average: 0                  # average this many best weights; 0: take the last weights
  ema: null                   # evaluate and keep a moving average of the weights, with this decay
  patience: null              # stop after this many evaluations with no new best

# The n-gram language model of the beam searches
lm:
  unit: word                  # what the n-grams are made of: word, char
  order: 3                    # length of the longest n-grams
  prune: [0]                  # drop 2-grams, 3-grams... seen at most this often
  text_files: []              # text to add to the transcripts, one sentence per line
  sample_clips: null          # most transcripts to count; null: 500,000 from shards, else all
  interpolate: false          # mix a model of each text, with weights chosen on dev
  arpa_file: null             # ARPA model to import; null: estimate one
  download_url: null          # ARPA model to download if text_files and arpa_file are empty
  download_sha256: null       # that download's SHA-256 sum; null: not checked

# How the scored sets are decoded
decoding:
  size: 120.0                 # size of a decoding batch, counted in `unit`
  unit: seconds               # unit of the batch size: seconds (padding included), utterances
  stream: false               # tune and score the model as it streams
  chunk: null                 # encoder frames per streamed chunk; null: the model's default
  piece_seconds: null         # long audio is cut into pieces this long; null: as in training
  vad: null                   # voice detector; null: on, unless it misses dev's speech
  # of the encoder on a GPU: fp32, bf16, fp16; auto: bf16 if the GPU has it
  precision: fp32
  tune_clips: 500             # most dev clips that the `tune` stage decodes

# What results/report.html shows
report:
  audio: null                 # embed audio and spectrograms; null: unless the corpus is your own
  audio_clips: 10             # how many of the worst dev clips get audio
  rows: 20                    # rows of each table on the page; the CSV files have all

# Settings of each search; `decoders` says which run
searches:
  attention:
    size: 16                  # beam size: hypotheses kept at each step
    margin: 15.0              # skip tokens this far below the likeliest one, in nats
    lm_weight: null           # weight of the LM's score; null: tuned on dev
    word_bonus: null          # score added for each word; null: tuned on dev
    known_words: false        # allow only the language model's words, and hotwords
    hotword_bonus: 1.5        # score added per character of a matched hotword
  beam:
    size: 16                  # beam size: hypotheses kept at each step
    margin: 15.0              # skip tokens this far below the likeliest one, in nats
    lm_weight: null           # weight of the LM's score; null: tuned on dev
    word_bonus: null          # score added for each word; null: tuned on dev
    known_words: false        # allow only the language model's words, and hotwords
    hotword_bonus: 1.5        # score added per character of a matched hotword
    # CTC: taken off the blank's score; null: tuned with a null weight or bonus
    blank_penalty: null
    time_tokens: long         # Whisper: long (in recordings over 30 s), always, never
    no_speech_threshold: 0.6  # Whisper: drop a doubtful text above this; null: never
    loop_guard: true          # Whisper: cut a text that repeats itself without end
    text_margin: 10.0         # CTC, transducer: drop hypotheses this far below the best, in nats
    max_symbols: 10           # most tokens that a transducer emits per frame
  ctc_greedy:
    blank_penalty: 0.0        # CTC: taken off the blank's score; null: tuned on dev
  greedy:
    blank_penalty: 0.0        # CTC: taken off the blank's score; null: tuned on dev
    time_tokens: long         # Whisper: long (in recordings over 30 s), always, never
    no_speech_threshold: 0.6  # Whisper: drop a doubtful text above this; null: never
    loop_guard: true          # Whisper: cut a text that repeats itself without end
    max_symbols: 10           # most tokens that a transducer emits per frame
  lexicon:
    size: 1000                # beam size: hypotheses kept at each step
    margin: 12.0              # skip phones this far below the likeliest unit, in nats
    lm_weight: null           # weight of the LM's score; null: tuned on dev
    word_bonus: null          # score added for each word; null: tuned on dev
    known_words: true         # always: only the LM's words, and hotwords
    hotword_bonus: 1.5        # score added per character of a matched hotword
    # CTC: taken off the blank's score; null: tuned with a null weight or bonus
    blank_penalty: null
    text_margin: 14.0         # drop hypotheses this far below the best, in nats
    list_size: 16             # most texts in an n-best list
  rescore:
    size: 16                  # beam size: hypotheses kept at each step
    margin: 15.0              # skip tokens this far below the likeliest one, in nats
    lm_weight: null           # weight of the LM's score; null: tuned on dev
    word_bonus: null          # score added for each word; null: tuned on dev
    known_words: false        # allow only the language model's words, and hotwords
    hotword_bonus: 1.5        # score added per character of a matched hotword
    # CTC: taken off the blank's score; null: tuned with a null weight or bonus
    blank_penalty: null
    attention_weight: 0.5     # the attention decoders' share of the score; CTC has the rest

# Settings of each corpus; `corpus` says which is used
corpora:
  aishell: {}
  an4:
    dev_speakers: 8           # how many of the 74 training speakers form the dev set
  commonvoice:
    all_validated: false      # train on validated.tsv, less the speakers and texts of dev and test
  custom:
    # corpus layout: auto, table, jsonl, kaldi, lhotse, stm, beside, shards
    format: auto
    lists: {}                 # list file of each subset, as {train: a.csv}; empty: search for lists
    encoding: utf-8           # of text files without a byte-order mark, such as windows-1252
    tiers: []                 # TextGrid or ELAN tiers that hold speech; empty: go by their names
    columns:                  # each field's column, by name or position from 1; null: usual names
      path: null              # column of the audio file's path
      text: null              # column of the transcript
      id: null                # column of the utterance id
      speaker: null           # column of the speaker
      start: null             # column of a segment's start time
      end: null               # column of a segment's end time
      duration: null          # column of a segment's duration
      channel: null           # column of the audio channel
      split: null             # column of the subset, such as train or dev
    first_channel: null       # number of the first channel in a table: 0, 1; null: detect it
    run_commands: false       # run the piped shell commands of a Kaldi or Lhotse list
    aligner:                  # cuts long recordings whose transcripts have no times
      model_from: null        # model that aligns them; null: long recordings need times
      over_seconds: 30.0      # recordings longer than this many seconds are cut
      clip_seconds: 12.0      # longest clip to cut, in seconds
      least_score: 0.6        # reject a cut clip if 1 - the aligner's CER on it is lower
  librispeech:
    subsets: []               # subsets to download and read; empty: those on disk, or all
    mini: false               # with no subsets named, download Mini LibriSpeech and test-clean
  synthetic:
    language: en              # language of the commands: en, zh (Mandarin)
    train_clips: 1000         # number of training clips to synthesise
    dev_clips: 120            # number of dev clips to synthesise
    test_clips: 120           # number of test clips to synthesise

# Settings of each family; `model` says which is used
models:
  chunk_conformer:
    encoder:
      kind: conformer         # the encoder's architecture; keys of other kinds are ignored
      width: 96               # channels of each encoder frame
      causal: true            # convolutions see no later frame, as streaming needs
      dropout: 0.0            # dropout probability in the encoder and heads
      middle_weight: 0.3      # share of intermediate CTC in the CTC loss
      heads: 4                # attention heads; they must divide width
      feed_forward: 256       # inner width of the feed-forward modules
      macaron: false          # a feed-forward module at both ends of a block, not just one
      kernel: 15              # frames that a block's convolution spans; 0: a Transformer
      conv_first: true        # a block's convolution comes before its attention
      conv_norm: layer        # normalisation after the convolution: batch, layer
      conv_expansion: 1       # factor by which the convolution's output is widened
      positions: none         # positional encoding: none, absolute, relative
      blocks: 3               # Conformer blocks in the encoder
      subsampling: 4          # feature frames per encoder frame: 2, 3, 4, 6
      subsampling_channels: [16, 32]  # channels of the two subsampling convolutions
      middle_block: 2         # intermediate CTC reads this block's output; null: no such loss
    window: 36                # earlier frames that attention sees, in every block
    delay: 4                  # encoder frames that the picker waits before it names a phone
    picker_blocks: 1          # blocks of the picker, which keeps frames with a phone
    helper_blocks: 1          # blocks of the context helper, over the picked frames
    decoder_blocks: 1         # blocks of the text decoder
    look_ahead: 8             # later picked frames that each decoder block sees
    # text frames for each picked frame; 1 suits Mandarin, 3 English letters
    tokens_per_pick: 3
    text_file: null           # sentences without audio, to train the decoder; null: the transcripts
  conformer_ctc:
    encoder:
      kind: conformer         # the encoder's architecture; keys of other kinds are ignored
      width: 96               # channels of each encoder frame
      causal: false           # convolutions see no later frame, as streaming needs
      dropout: 0.1            # dropout probability in the encoder and heads
      middle_weight: 0.3      # share of intermediate CTC in the CTC loss
      heads: 4                # attention heads; they must divide width
      feed_forward: 256       # inner width of the feed-forward modules
      macaron: false          # a feed-forward module at both ends of a block, not just one
      kernel: 15              # frames that a block's convolution spans; 0: a Transformer
      conv_first: true        # a block's convolution comes before its attention
      conv_norm: batch        # normalisation after the convolution: batch, layer
      conv_expansion: 1       # factor by which the convolution's output is widened
      positions: none         # positional encoding: none, absolute, relative
      blocks: 4               # Conformer blocks in the encoder
      subsampling: 4          # feature frames per encoder frame: 2, 3, 4, 6
      subsampling_channels: [16, 32]  # channels of the two subsampling convolutions
      middle_block: 2         # intermediate CTC reads this block's output; null: no such loss
    ctc_units: text           # what CTC predicts: text, or phone (a translator then gives the text)
    head_blocks: 0            # blocks of the CTC head; they see the whole clip
    translator_blocks: 2      # blocks of the phone-to-text translator
    slots_per_phone: 3        # text tokens that the translator can give per phone
    # to stream: encode pieces of this many frames alone; null: whole clips
    stream_frames: null
    frame_weight: 0.0         # weight of a loss on each frame's phone state; needs align; 0: none
    frame_classes: 160        # classes of that frame loss: at least 3 per phone, and 1 for silence
  deepspeech2:
    conv_layers: 2            # 2-D convolutions; each halves the frequency bins
    conv_channels: 16         # output channels of each convolution
    first_kernel: [5, 7]      # kernel of the first convolution: [bins, frames]
    later_kernel: [5, 3]      # kernel of the other convolutions: [bins, frames]
    stride: 4                 # time stride of the first convolution
    cell: gru                 # the cell: gru or rnn (clipped ReLU); lstm or standard_gru (on cuDNN)
    recurrent_layers: 2       # recurrent layers after the convolutions
    width: 128                # hidden size of a recurrent layer, per direction
    bidirectional: true       # recurrent layers also run backwards; false can stream
    dropout: 0.1              # dropout probability around each recurrent layer
  jasper:
    stride: 4                 # time stride of the prologue
    prologue:                 # the first convolution
      kernel: 11              # frames that the convolution spans
      channels: 160           # output channels of the convolution
      dilation: 1             # spacing of the kernel's taps, in frames
      dropout: 0.05           # dropout probability after the ReLU
    body:                     # the blocks; the B of BxR is these rows times `repeats`
      - {kernel: 9, channels: 160, dilation: 1, dropout: 0.05}
      - {kernel: 11, channels: 160, dilation: 1, dropout: 0.05}
      - {kernel: 13, channels: 160, dilation: 1, dropout: 0.05}
      - {kernel: 15, channels: 160, dilation: 1, dropout: 0.05}
      - {kernel: 17, channels: 160, dilation: 1, dropout: 0.05}
    repeats: 1                # blocks for each row of `body`
    convolutions: 2           # convolutions in each block: the R of BxR
    epilogue:                 # single convolutions between the body and the CTC layer
      - {kernel: 1, channels: 256, dilation: 1, dropout: 0.05}
    residual: plain           # a block adds: plain (its input), dense (all earlier outputs), none
    separable: true           # QuartzNet's separable convolutions, except in the prologue
  pretrained:
    source: facebook/wav2vec2-base-960h  # the checkpoint: a Hugging Face id or a folder
    revision: main            # the branch, tag or commit of a Hugging Face id
    layers: null              # Transformer layers to keep, from the bottom; null: all
    freeze_front: true        # freeze the convolutions and the position embedding
    frozen_layers: 8          # Transformer layers to freeze, from the bottom
    cached_variants: 1        # augmented forms per clip whose frozen output is cached; 0: no cache
    encoder_lr: 0.1           # the encoder's share of lr; the head has all of it
    dropout: 0.1              # dropout probability in the layers that learn
    mask_share: 0.05          # share of frames that are masked before the layers that learn
    architecture: {}          # changes to the checkpoint's config.json
  transducer:
    encoder:
      kind: conformer         # the encoder's architecture; keys of other kinds are ignored
      width: 96               # channels of each encoder frame
      causal: false           # convolutions see no later frame, as streaming needs
      dropout: 0.1            # dropout probability in the encoder and heads
      middle_weight: 0.3      # share of intermediate CTC in the CTC loss
      heads: 4                # attention heads; they must divide width
      feed_forward: 256       # inner width of the feed-forward modules
      macaron: false          # a feed-forward module at both ends of a block, not just one
      kernel: 15              # frames that a block's convolution spans; 0: a Transformer
      conv_first: true        # a block's convolution comes before its attention
      conv_norm: batch        # normalisation after the convolution: batch, layer
      conv_expansion: 1       # factor by which the convolution's output is widened
      positions: none         # positional encoding: none, absolute, relative
      blocks: 4               # Conformer blocks in the encoder
      subsampling: 4          # feature frames per encoder frame: 2, 3, 4, 6
      subsampling_channels: [16, 32]  # channels of the two subsampling convolutions
      middle_block: 2         # intermediate CTC reads this block's output; null: no such loss
    chunk: null               # to stream: encoder frames per attention chunk; null: the whole clip
    left_chunks: null         # earlier chunks that attention sees; null: all
    predictor: stateless      # the prediction network: lstm or stateless
    context: 3                # tokens that the stateless predictor sees
    embedding: 32             # size of the predictor's token embeddings
    predictor_width: 96       # channels of the predictor's output
    joint_width: 96           # hidden size of the joiner
    # text positions per frame in the pruned RNN-T loss; null: the exact loss
    band: 5
    simple_weight: 0.3        # share in the pruned loss of the simple joiner, which places the band
    ctc_weight: 0.5           # share of the auxiliary CTC loss; 0: none
  u2:
    encoder:
      kind: conformer         # the encoder's architecture; keys of other kinds are ignored
      width: 96               # channels of each encoder frame
      causal: true            # convolutions see no later frame, as streaming needs
      dropout: 0.1            # dropout probability in the encoder and heads
      middle_weight: 0.3      # share of intermediate CTC in the CTC loss
      heads: 4                # attention heads; they must divide width
      feed_forward: 256       # inner width of the feed-forward modules
      macaron: false          # a feed-forward module at both ends of a block, not just one
      kernel: 15              # frames that a block's convolution spans; 0: a Transformer
      conv_first: true        # a block's convolution comes before its attention
      conv_norm: layer        # normalisation after the convolution: batch, layer
      conv_expansion: 1       # factor by which the convolution's output is widened
      positions: none         # positional encoding: none, absolute, relative
      blocks: 4               # Conformer blocks in the encoder
      subsampling: 4          # feature frames per encoder frame: 2, 3, 4, 6
      subsampling_channels: [16, 32]  # channels of the two subsampling convolutions
      middle_block: 2         # intermediate CTC reads this block's output; null: no such loss
    # to stream: train on attention chunks of random sizes; needs encoder.causal
    dynamic_chunks: true
    left_chunks: null         # earlier chunks that attention sees; null: all
    decoder_blocks: 1         # blocks of the left-to-right attention decoder
    reverse_blocks: 1         # blocks of U2++'s right-to-left decoder; 0: none
    ctc_weight: 0.5           # share of CTC in the loss; the decoders have the rest; 0: no CTC head
    reverse_weight: 0.3       # share of the right-to-left decoder in the decoders' loss and scores
    label_smoothing: 0.1      # probability that the decoders' targets spread over other tokens
  whisper:
    source: openai/whisper-base  # the checkpoint: a Hugging Face id or a folder
    revision: main            # the branch, tag or commit of a Hugging Face id
    language: null            # filled in from the param `language`; null: detected
    architecture: {}          # filled in from the checkpoint's config.json
    generation: {}            # changes to the checkpoint's generation_config.json
    vocabulary: {}            # filled in from the checkpoint's tokenizer
    lr_share: 0.1             # factor on lr, so that the default lr suits adapters
    lora:                     # Low-rank adapters (LoRA)
      rank: 32                # rank of each adapter; 0: no adapters, and all weights learn
      alpha: 64               # an adapter's output is scaled by alpha / rank
      dropout: 0.0            # dropout probability of an adapter's input
      # the linear layers of each block that get an adapter
      layers: [q_proj, k_proj, v_proj, out_proj, fc1, fc2]
      frozen_blocks: 0        # encoder blocks, from the bottom, that get no adapters
    windows:                  # How training clips are packed into windows
      single_share: 0.1       # share of windows with one clip; 1: no packing
      no_speech_share: 0.03   # share of windows with generated noise alone
      # share of windows learnt with time tokens; of those with one clip, half that
      timed_share: 0.6
      pause_seconds: 0.3      # mean silence before each clip of a window
