apiVersion: decentsched.io/v1alpha1
kind: Job
metadata: {name: water}
spec:
  script: $DECENT_MPIRUN gmx_mpi mdrun -deffnm md -ntomp 1 -cpi md.cpt
  shapes:
    - {nodes: 1, walltime: 20m}
    - {nodes: 2, walltime: 12m}
  software: [gromacs]
  inputs:
    - {path: md.tpr, configMap: {name: water, key: md.tpr}}
  checkpoint: {crashSafe: true, stopSignal: TERM, appendOnly: ["*.xtc", "*.trr"]}
