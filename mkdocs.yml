site_name: jaxreg
site_description: Linear regression in JAX, seen as probability.
strict: true

theme:
  name: material
  font: false
  features: [content.code.copy]

nav:
  - Overview: index.md
  - The mathematics: mathematics.md
  - Penalties in other libraries: penalties.md
  - Choosing a solver: solvers.md
  - Gradients and embedding: gradients.md
  - Bayesian regression: bayes.md
  - Choosing hyperparameters: selection.md
  - Estimators and plots: estimators.md
  - Precision and failure: precision.md
  - Scale: scale.md
  - Performance: performance.md
  - GPU and TPU: accelerators.md
  - Architecture: architecture.md
  - API reference: api.md

markdown_extensions: [pymdownx.superfences, tables]

validation:
  anchors: warn
  omitted_files: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            show_bases: false
            show_root_heading: true
            show_source: false
