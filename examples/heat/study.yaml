# Builds a solver, runs it for each material on ever finer grids, and reports how fast its error shrinks.
#   sos-exec run examples/heat/study.yaml -o heat-results
# Then add a row to materials.csv, or edit heat.c, and `sos-exec resume heat-results` does only what is new.
name: heat

env:
  variables:
    SECONDS: 600

parameters:
  table: materials.csv
  cross:
    CELLS: {from: 32, to: 256, factor: 2}

steps:
  build:
    inputs: [$(SPECROOT)/heat.c]
    cmd: cc -O2 -o heat "$(SPECROOT)/heat.c" -lm
    outputs: [heat]

  solve:
    depends: [build]
    resources: {cores: 1, mem: 200M, walltime: 5m}
    cmd: |
      error=$("$(build.workspace)/heat" $(CELLS) $(DIFFUSIVITY) $(SECONDS))
      echo "$(MATERIAL),$(CELLS),$error" > result.csv
    outputs: [result.csv]

  summarise:
    description: Halving the cells' width should quarter the error, which is an order of 2.
    depends: [solve_*]
    cmd: |
      echo material,cells,error,order > summary.csv
      sort -t, -k1,1 -k2,2n "$(solve.workspace)"/*/result.csv | awk -F, '{
        order = $1 == material ? sprintf("%.1f", log(error / $3) / log(2)) : ""
        print $0 "," order
        material = $1; error = $3
      }' >> summary.csv
    outputs: [summary.csv]
