site_name: rbmjax
site_description: Restricted Boltzmann machines and deep belief networks as pure JAX functions
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - l2m4m:LaTeX2MathMLExtension  # equations as MathML, so the site needs no script from elsewhere
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_source: false
            show_bases: false
            separate_signature: true
            merge_init_into_class: true
            show_root_toc_entry: false
            docstring_section_style: list
            filters: public
nav:
  - index.md
  - Tutorial: tutorial.md
  - How to:
      - how-to/tables.md
      - how-to/training.md
      - how-to/deep.md
      - how-to/images-and-sequences.md
      - how-to/prior.md
      - how-to/physics.md
      - how-to/reading.md
      - how-to/scale.md
      - how-to/extending.md
      - how-to/other-libraries.md
  - Explanation:
      - explanation/models.md
      - explanation/sampling.md
      - explanation/likelihood.md
      - explanation/defaults.md
  - Reference:
      - reference/data.md
      - reference/files.md
      - reference/results.md
      - reference/speed.md
      - API:
          - reference/api/rbmjax.md
          - reference/api/dbn.md
          - reference/api/dbm.md
          - reference/api/crbm.md
          - reference/api/nn.md
          - reference/api/sklearn.md
          - reference/api/plot.md
          - reference/api/helpers.md
