site_name: conjugax
site_description: Graphical models on JAX that find the states, segments and dynamics in sequences.
site_dir: build/site
strict: true
use_directory_urls: false
exclude_docs: "*.py*"
hooks: [docs/reference.py]
extra_css: [style.css]
theme:
  name: readthedocs
  navigation_depth: 3
  highlightjs: false  # it would be fetched from another site
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - install.md
  - coming-from.md
  - Behaviour:
      - syllables.md
      - video.md
      - movies.md
      - annotations.md
      - compare.md
      - export.md
      - outputs.md
  - Fitting:
      - models/index.md
      - fitting.md
      - command-line.md
      - scaling.md
      - ecosystem.md
  - Models:
      - models/hmms.md
      - models/structured-hmms.md
      - models/linear-dynamics.md
      - models/keypoint-slds.md
      - models/mixtures.md
      - models/factor-models.md
      - models/topics.md
      - models/crf.md
      - models/svae.md
      - models/sbn.md
      - models/sbn-uses.md
  - Building models:
      - own-models.md
      - conjugacy.md
      - families.md
      - chains.md
      - gaussian-chains.md
      - graphs.md
  - File formats:
      - pose-files.md
      - time.md
      - data-files.md
      - model-file.md
      - limits.md
  - Benchmarks:
      - benchmarks/syllables.md
      - benchmarks/video.md
      - benchmarks/groups.md
      - benchmarks/speed.md
      - benchmarks/scaling.md
      - benchmarks/real-data.md
      - benchmarks/svae.md
      - benchmarks/sbn.md
      - benchmarks/topics.md
      - benchmarks/crf.md
      - benchmarks/conjugacy.md
      - benchmarks/graphs.md
  - API reference: []  # filled by docs/reference.py
  - About:
      - citing.md
      - architecture.md
