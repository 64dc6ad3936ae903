# Job headers, in the format of the configuration, which can change any line or add more. A line is
# left out when the job has no value for one of its {fields}, and so is a ((part like this)).

headers:
  slurm:
    prefix: "#SBATCH"
    lines:
      name: --job-name={name}
      comment: --comment="{comment}"
      log: --output={log}
      queue: --partition={queue}
      bank: --account={bank}
      reservation: --reservation={reservation}
      qos: --qos={qos}
      nodes: --nodes={nodes}
      ranks: --ntasks={ranks}
      spread: --ntasks-per-node={even_ranks_per_node}{if_many_nodes}
      cores: --cpus-per-task={cores}
      memory: --mem={memory_mb}M
      gpus: --gres=gpu:{gpus}
      walltime: --time={walltime}
      exclusive: --exclusive{if_exclusive}
      survive: --no-kill{if_many_nodes}  # a lost node costs its tasks, not the job

  openpbs:
    prefix: "#PBS"
    lines:
      name: -N {name}
      shell: -S /bin/bash
      log: -o {log}
      join: -j oe
      queue: -q {queue}
      reservation: -q {reservation}  # it is a queue, and the last -q counts
      bank: -A {bank}
      size: -l select={chunks}:ncpus={cores_per_chunk}:mpiprocs={ranks_per_chunk}((:mem={memory_mb}mb))((:ngpus={gpus}))
      place: -l place={placement}((:excl{if_exclusive}))
      walltime: -l walltime={walltime}

  torque:
    extends: openpbs
    lines:
      size: -l nodes={chunks}:ppn={cores_per_chunk}((:gpus={gpus}))
      place: -n{if_exclusive}
      memory: -l mem={total_memory_mb}mb
      qos: -l qos={qos}
      reservation: -l advres={reservation}

  lsf:
    prefix: "#BSUB"
    lines:
      name: -J {name}
      log: -o {log}
      queue: -q {queue}
      bank: -G {bank}
      reservation: -U {reservation}
      size: -n {total_cores}
      spread: -R "span[ptile={cores_per_node}]"
      memory: -M {memory_mb}MB
      gpus: -gpu num={gpus}
      walltime: -W {minutes}
      exclusive: -x{if_exclusive}

  lsf-csm:  # sites with launch nodes and jsrun, which give out whole nodes
    extends: lsf
    lines:
      size: -nnodes {chunks}
      spread:
      memory:
      gpus:
      exclusive:

  sge:
    prefix: "#$"
    defaults:
      pe_one_node: smp
      pe_many_nodes: mpi
    lines:
      name: -N {name}
      shell: -S /bin/bash
      log: -o {log}
      join: -j y
      warn: -notify  # without it there is no signal before SIGKILL
      verify: -w e  # refuse what can never run
      queue: -q {queue}
      bank: -A {bank}
      reservation: -ar {reservation}
      one_node: -pe {pe_one_node} {cores_on_one_node}
      many_nodes: -pe {pe_many_nodes} {cores_on_many_nodes}
      memory: -l mem_free={memory_mb_per_core}M -w n  # -w e knows no measured values, and would refuse
      gpus: -l gpu={gpus}
      walltime: -l h_rt={walltime}
      exclusive: -l exclusive=true{if_exclusive}

  flux:
    prefix: "#flux:"
    lines:
      name: --job-name={name}
      log: --output={log}
      queue: --queue={queue}
      bank: --setattr=system.bank={bank}
      nodes: --nodes={nodes}
      size: --nslots={chunks}
      cores: --cores-per-slot={cores_per_chunk}
      gpus: --gpus-per-slot={gpus}
      walltime: --time-limit={seconds}s
      exclusive: --exclusive{if_exclusive}

  # Through DRMAA the lines become the native specification, which has fewer options and no quoting.

  sge-drmaa:
    extends: sge
    lines:
      shell: -shell no

  pbs-drmaa:  # OpenPBS translates Torque's way of asking
    extends: torque
    lines:
      shell:
      size: -l nodes={chunks}:ppn={cores_per_chunk}((:gpus={gpus}))((#excl{if_exclusive}))
      place:

  lsf-drmaa:
    extends: lsf
    lines:
      spread: -R span[ptile={cores_per_node}]
      gpus: -R rusage[ngpus_physical={gpus}]
