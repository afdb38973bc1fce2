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
  - guide/install.md
  - guide/coming-from.md
  - Behaviour:
      - reference/syllables.md
      - reference/video.md
      - reference/movies.md
      - reference/annotations.md
      - reference/compare.md
      - reference/export.md
      - reference/outputs.md
  - Fitting:
      - reference/models/index.md
      - reference/fitting.md
      - reference/command-line.md
      - reference/scaling.md
      - guide/ecosystem.md
  - Models:
      - reference/models/hmms.md
      - reference/models/structured-hmms.md
      - reference/models/linear-dynamics.md
      - reference/models/keypoint-slds.md
      - reference/models/mixtures.md
      - reference/models/factor-models.md
      - reference/models/topics.md
      - reference/models/crf.md
      - reference/models/svae.md
      - reference/models/sbn.md
      - reference/models/sbn-uses.md
  - Building models:
      - reference/own-models.md
      - reference/conjugacy.md
      - reference/families.md
      - reference/chains.md
      - reference/gaussian-chains.md
      - reference/graphs.md
  - File formats:
      - reference/pose-files.md
      - reference/time.md
      - reference/data-files.md
      - reference/model-file.md
      - reference/limits.md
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
      - reference/citing.md
      - architecture.md
