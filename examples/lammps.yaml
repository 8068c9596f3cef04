# A Lennard-Jones melt that runs on 2 or 4 nodes, and survives the loss of its cluster.
apiVersion: v1
kind: ConfigMap
metadata:
  name: melt
data:
  in.melt: |
    variable steps index 10000
    if "$(is_file(state.restart))" then "read_restart state.restart" "jump SELF run"
    units lj
    lattice fcc 0.8442
    region box block 0 10 0 10 0 10
    create_box 1 box
    create_atoms 1 box
    mass 1 1.0
    velocity all create 3.0 87287 loop geom
    pair_style lj/cut 2.5
    pair_coeff 1 1 1.0 1.0 2.5

    label run
    print "Starting at step $(step)"
    neigh_modify every 10 delay 0 check no
    fix 1 all nve
    thermo_style custom step temp pe etotal
    thermo_modify format float %.17g flush yes
    thermo 100

    # After each stretch the files are consistent, and the job says so.
    label stretch
    if "$(step) >= ${steps}" then "jump SELF done"
    run 500 post no
    write_restart state.restart
    shell decent-ckpt commit
    jump SELF stretch

    label done
    write_data final.data
---
apiVersion: decentsched.io/v1alpha1
kind: Job
metadata:
  name: melt
spec:
  script: |
    #!/bin/bash
    $DECENT_MPIRUN lmp -in in.melt -log "log.$DECENT_ATTEMPT"
  shapes:
    - {nodes: 2, walltime: 10m}
    - {nodes: 4, walltime: 6m}
  software: [lammps]
  inputs:
    - {path: in.melt, configMap: {name: melt, key: in.melt}}
  checkpoint: {engine: Files}
