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
  - Models: [mathematics.md, models.md, units.md, tables.md, deep.md]
  - Use:
      - training.md
      - checkpoints.md
      - scale.md
      - kernels.md
      - troubleshooting.md
      - sampling.md
      - likelihood.md
      - reading.md
      - pictures.md
      - command.md
      - sklearn.md
      - extending.md
  - Look up: [defaults.md, files.md, results.md, figures.md, speed.md, depth.md]
  - Reference:
      - reference/rbmjax.md
      - reference/dbn.md
      - reference/dbm.md
      - reference/nn.md
      - reference/sklearn.md
      - reference/plot.md
      - reference/helpers.md
