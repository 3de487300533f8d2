"""What knows no Boltzmann machine: draws, products, errors, meshes, memory and printing."""
