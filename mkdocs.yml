site_name: conjugax
site_description: Graphical models on JAX that find the states, segments and dynamics in sequences.
site_dir: build/site
strict: true
use_directory_urls: false
exclude_docs: "*.py*"
hooks: [docs/flags.py, docs/reference.py]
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
  - Guide to behaviour:
      - guide/first-study.md
      - guide/factorial-study.md
      - guide/syllables.md
      - guide/viewer.md
      - guide/files.md
      - guide/measuring.md
      - guide/groups.md
      - guide/events.md
      - guide/designs.md
      - guide/labels.md
      - guide/teaching.md
      - guide/video.md
      - guide/live.md
  - Guide to models:
      - guide/first-model.md
      - guide/models.md
      - guide/emissions.md
      - guide/networks.md
      - guide/fitting.md
      - guide/constraints.md
      - guide/subjects.md
      - guide/log-joint.md
      - guide/commands.md
      - guide/uses.md
      - guide/ecosystem.md
  - Guide for both:
      - guide/large-data.md
      - guide/coming-from.md
  - Commands:
      - reference/flags.md  # written by docs/flags.py
      - reference/outputs.md
      - reference/model-commands.md
      - reference/scaling.md
      - reference/limits.md
  - Behaviour:
      - reference/syllables.md
      - reference/preparation.md
      - reference/kinds.md
      - reference/movies.md
      - reference/teaching.md
      - reference/live.md
      - reference/measure.md
      - reference/compare.md
      - reference/align.md
      - reference/structure.md
      - reference/designs.md
      - reference/video.md
      - reference/simulated-mice.md
  - Files:
      - reference/pose-files.md
      - reference/annotations.md
      - reference/data-files.md
      - reference/time.md
      - reference/run-folder.md
      - reference/figures.md
      - reference/export.md
      - reference/model-file.md
  - Models:
      - reference/models/index.md
      - reference/fitting.md
      - reference/constraints.md
      - reference/subjects.md
      - reference/models/hmms.md
      - reference/models/structured-hmms.md
      - reference/models/linear-dynamics.md
      - reference/models/counts.md
      - reference/models/keypoint-slds.md
      - reference/models/mixtures.md
      - reference/models/factor-models.md
      - reference/models/topics.md
      - reference/models/crf.md
      - reference/models/svae.md
      - reference/models/sbn.md
  - Building models:
      - reference/own-emissions.md
      - reference/own-models.md
      - reference/derived-queries.md
      - reference/conjugacy.md
      - reference/families.md
      - reference/chains.md
      - reference/gaussian-chains.md
      - reference/graphs.md
  - Benchmarks:
      - benchmarks/syllables.md
      - benchmarks/teaching.md
      - benchmarks/video.md
      - benchmarks/groups.md
      - benchmarks/align.md
      - benchmarks/rig.md
      - benchmarks/speed.md
      - benchmarks/scaling.md
      - benchmarks/optimum.md
      - benchmarks/real-data.md
      - benchmarks/counts.md
      - benchmarks/subjects.md
      - benchmarks/svae.md
      - benchmarks/deep-markov.md
      - benchmarks/sbn.md
      - benchmarks/topics.md
      - benchmarks/crf.md
      - benchmarks/conjugacy.md
      - benchmarks/graphs.md
  - API reference: []  # filled by docs/reference.py
  - About:
      - reference/citing.md
      - reference/building.md
      - architecture.md
