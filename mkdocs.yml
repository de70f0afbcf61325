# The manual as a site. `make docs` builds it with Zensical.
site_name: howsure
site_description: Check whether a model's stated uncertainty can be trusted, repair it, and keep watch.
site_dir: build/site
use_directory_urls: false
strict: true
exclude_docs: "*.py*"

theme:
  font: false # web fonts would need the network
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - media: "(prefers-color-scheme)" # without this, the first visit's scheme is kept
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

extra_css: [assets/site.css]

nav:
  - Start: index.md
  - Guides:
      - guides/classifier.md
      - guides/regression.md
      - guides/features.md
      - guides/value-at-risk.md
      - guides/trading-agents.md
      - guides/inversion.md
      - guides/compare.md
      - guides/gate.md
      - guides/hub.md
      - guides/automate.md
      - guides/monitor.md
      - guides/late-outcomes.md
  - Reference:
      - report.md
      - legs.md
      - columns.md
      - layouts.md
      - files.md
      - repairs.md
      - features.md
      - decide.md
      - monitoring.md
      - estimate.md
      - sklearn.md
      - reference.md
      - format.md
      - upgrading.md
  - Methods:
      - methods.md
      - validation.md
      - core.md
      - performance.md

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [docs/fence_examples.py, docs/link_roles.py]
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
