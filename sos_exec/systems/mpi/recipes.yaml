# What $(LAUNCHER) expands to. docs/mpi.md describes the format, and the values in braces.
# A word, or a list of words, is left out if it names a value that is not known.

launchers:
  srun:
    program: srun
    parameters:
      protocol: {type: text}
      cpu bind: {type: text}
      distribution: {type: text}
    before:
      - {when: placed, words: ["{tools}/fresh-step"]}
      - {when: uneven, words: ["{host_ranks}"]}
    arguments:
      - --ntasks={ranks}
      - {unless: uneven, words: ["--nodes={nodes}"]}
      - {unless: placed, words: ["--cpus-per-task={threads}"]}
      - {when: placed, unless: uneven, words: ["--nodelist={hosts}", "--ntasks-per-node={ranks_per_host}"]}
      - {when: uneven, words: [--distribution=arbitrary]}
      - {unless: uneven, words: ["--distribution={distribution}"]}
      - --het-group={component}
      # Slurm does not keep overlapping steps apart: bound, they would all start from the same core.
      - {when: placed, words: [--overlap, --whole, --export=ALL, --kill-on-bad-exit=1]}
      - {when: placed, unless: cpu bind, words: [--cpu-bind=none, --quiet]}
      - --cpu-bind={cpu bind}
      - --mpi={protocol}

  # These two names belong to several launchers. `--version` tells which; the first is assumed otherwise.
  mpirun: {program: mpirun, one of: [openmpi, hydra, pals]}
  mpiexec: {program: mpiexec, one of: [hydra, openmpi, pals]}

  openmpi:
    program: mpirun
    version: Open MPI|OpenRTE
    parameters:
      bind to: {type: choice, choices: [none, hwthread, core, l1cache, l2cache, l3cache, numa, socket, package],
                default: none}
      mca: {type: mapping}
    environment:
      # Launches of version 4 share a directory on each host, and one fails if two make or remove it at once.
      - OMPI_MCA_orte_top_session_dir=/dev/shm/ompi.{unique}
      # Version 4, then 5. Its own idea of the job's slots is a rank for each task or chunk, not for each core.
      - {when: system, words: ["OMPI_MCA_ras=^slurm,tm,gridengine,lsf", OMPI_MCA_plm=rsh,
                               "PRTE_MCA_ras=^slurm,pbs,gridengine,lsf", PRTE_MCA_plm=ssh]}
      - ["OMPI_MCA_plm_rsh_agent={rsh}", OMPI_MCA_plm_rsh_no_tree_spawn=1, OMPI_MCA_plm_rsh_disable_qrsh=1,
         OMPI_MCA_orte_leave_session_attached=1]
      - ["PRTE_MCA_plm_ssh_agent={rsh}", PRTE_MCA_plm_ssh_no_tree_spawn=1, PRTE_MCA_plm_ssh_disable_qrsh=1,
         PRTE_MCA_prte_leave_session_attached=1]
    before:
      - {when: several_hosts, words: ["{tools}/export-all", -x]}
    arguments:
      - [-n, "{ranks}"]
      - [--host, "{host_ranks}"]
      - {unless: placed, words: [--map-by, "ppr:{ranks_per_host}:node"]}
      - [--bind-to, "{bind to}"]
      - {each: mca, words: [--mca, "{key}", "{value}"]}

  # MPICH, MVAPICH and Intel MPI
  hydra:
    program: mpiexec
    version: HYDRA|Intel\(R\) MPI
    parameters:
      bind to: {type: text}
    environment:
      - {when: placed, words: [I_MPI_JOB_RESPECT_PROCESS_PLACEMENT=0, I_MPI_PIN=0]}
      - {when: system, words: [HYDRA_RMK=user]}
      - [HYDRA_LAUNCHER=rsh, "HYDRA_LAUNCHER_EXEC={rsh}", I_MPI_HYDRA_BOOTSTRAP=rsh,
         "I_MPI_HYDRA_BOOTSTRAP_EXEC={rsh}"]
    arguments:
      - [-n, "{ranks}"]
      - [-hosts, "{host_ranks}"]
      - {unless: placed, words: [-ppn, "{ranks_per_host}"]}
      - [-bind-to, "{bind to}"]

  # HPE Cray
  pals:
    program: mpiexec
    version: (?m)^mpiexec version \d
    parameters:
      cpu bind: {type: text, default: none}
    arguments:
      - [-n, "{ranks}"]
      - [--ppn, "{ranks_per_host}"]
      - {unless: uneven, words: [--hosts, "{hosts}"]}
      - {when: uneven, words: [--ppn, "1", --hosts, "{rank_hosts}"]}
      - --depth={threads}
      - [--cpu-bind, "{cpu bind}"]

  flux:
    program: flux
    parameters:
      args: {type: mapping}
      launcher_args: {type: mapping}
    arguments:
      - run
      - --ntasks={ranks}
      - {unless: placed, words: ["--nodes={nodes}"]}
      # With --nodes, Flux wants as many cores on each host, and would refuse an uneven step.
      - {when: several_hosts, unless: uneven, words: ["--nodes={nodes}"]}
      - --cores-per-task={threads}
      - {unless: placed, words: ["--gpus-per-task={gpus_per_rank}"]}
      - --requires=host:{hosts}
      # By default Flux kills every rank 30 seconds after the first has ended, even with success.
      - {when: placed, words: [-o, exit-timeout=none, -o, exit-on-error]}
      - {each: args, words: [-o, "{key}={value}"]}
      - {each: launcher_args, words: ["--{key}={value}"]}

  jsrun:
    class: sos_exec.systems.mpi.jsrun:Jsrun
