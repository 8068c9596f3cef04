# Generated from crds/model by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: subsystems.decentsched.io
spec:
  group: decentsched.io
  names:
    categories:
    - decentsched
    kind: Subsystem
    plural: subsystems
    shortNames:
    - dsub
    - dsubs
    singular: subsystem
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.peer.site
      name: Peer
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.nodes
      name: Nodes
      type: integer
    - jsonPath: .status.idleNodes
      name: Idle
      type: integer
    - jsonPath: .status.queuedJobs
      name: Queued
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One batch cluster, served by this site's agents or reached through a peer.
        properties:
          metadata:
            properties:
              name:
                maxLength: 63
                type: string
            type: object
          spec:
            description: One batch cluster. With `peer`, it belongs to another site. Without, this site's agents serve it.
            properties:
              agents:
                description: Agents that need no token, as `decent-agent declare` prints them. Removing one shuts it out.
                items:
                  properties:
                    key:
                      description: The hash of its public key.
                      maxLength: 64
                      pattern: ^[0-9a-f]{64}$
                      type: string
                    name:
                      description: Its name, as the tenants give it.
                      maxLength: 63
                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                      type: string
                  required:
                  - name
                  - key
                  type: object
                maxItems: 1024
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              cordon:
                description: Place no more jobs here. Those that are queued move if they can, and those that run go on. On a peer's cluster this and `drain` apply to this site's jobs only.
                type: boolean
              drain:
                description: The same, but queued jobs all leave, and running ones do so at a checkpoint. Those without checkpoints run to their end.
                type: boolean
              peer:
                description: The site that serves the cluster. Naming a site here also makes it a trusted neighbour.
                properties:
                  address:
                    description: Its operator's HOST:PORT. Leave it out if that site accepts no connections; it then dials us.
                    maxLength: 300
                    pattern: ^[^\s/]+:[0-9]{1,5}$
                    type: string
                  ca:
                    description: Its certificate authority in PEM, as `decent-operator identity` prints it there.
                    maxLength: 16384
                    minLength: 1
                    type: string
                  site:
                    description: The site's name.
                    maxLength: 63
                    pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                    type: string
                  subsystem:
                    description: That site's name for the cluster. The default is this object's name.
                    maxLength: 63
                    pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                    type: string
                required:
                - site
                - ca
                type: object
              profile:
                description: How jobs are run on the cluster.
                properties:
                  account:
                    description: The account to charge. Only if none is set here may a job name one.
                    type: string
                  apptainer:
                    description: Set this, if only to {}, where jobs may run in containers.
                    properties:
                      command:
                        description: The command, with any options of the site's. The default is `[apptainer, exec]`.
                        items:
                          type: string
                        type: array
                      setup:
                        description: Lines for a bash login shell that put it on PATH.
                        type: string
                    type: object
                  checkpoints:
                    description: Where checkpoints are written, and how DMTCP is found.
                    properties:
                      quota:
                        description: The most that one attempt's checkpoints may take in the agent's directory.
                        maxLength: 16
                        type: string
                        x-kubernetes-validations:
                        - message: must be a size above zero with a unit, such as 500Mi, 1.5Gi or 4G
                          rule: self.matches('^([0-9]{1,9}Mi|[0-9]{1,9}M|[0-9]{1,5}([.][0-9]{1,3})?(Gi|G)|[0-9]{1,2}([.][0-9]{1,3})?(Ti|T))$') && self.matches('[1-9]')
                      scratch:
                        description: A directory on each node's own disk. The default is $TMPDIR, or else /tmp.
                        maxLength: 1024
                        pattern: ^/[^\x00]*$
                        type: string
                      setup:
                        description: Lines for a bash login shell that put DMTCP or MANA on PATH, such as `module load dmtcp`.
                        type: string
                    type: object
                  dataRoots:
                    description: The directories that jobs may take inputs from, or use in place.
                    items:
                      properties:
                        name:
                          description: The name that jobs know it by.
                          maxLength: 63
                          pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                          type: string
                        path:
                          description: Its path on the login node and the compute nodes.
                          maxLength: 1024
                          pattern: ^/[^\x00]*$
                          type: string
                        writable:
                          description: Whether outputs may be copied there.
                          type: boolean
                      required:
                      - name
                      - path
                      type: object
                    maxItems: 64
                    type: array
                  gpuTypes:
                    description: Names by which jobs may ask for this cluster's GPUs, beside the batch system's own.
                    items:
                      properties:
                        name:
                          description: The name that jobs ask for, such as a100.
                          type: string
                        native:
                          description: 'What the nodes have: a GRES type or feature on Slurm, a property on TORQUE, or the value of a resource on OpenPBS.'
                          type: string
                      required:
                      - name
                      - native
                      type: object
                    type: array
                  launcher:
                    description: The value of $DECENT_MPIRUN, such as `srun --mpi=pmix`. {tasks} and {nodes} are filled in. The default is `srun` on Slurm and `mpirun -n {tasks}` elsewhere.
                    type: string
                  limits:
                    description: Limits on each job, on top of the partition's own.
                    properties:
                      maxNodes:
                        description: The most nodes for one job.
                        format: int64
                        maximum: 1000000
                        minimum: 1
                        type: integer
                      maxWalltime:
                        description: The longest allocation. A longer job with checkpoints is cut into pieces.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration above zero, such as 90s, 1h30m, 1.5h or 7d
                          rule: self.matches('^(([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?|[0-9]{1,5}[.][0-9]{1,3}[hm])$') && self.matches('[1-9]')
                    type: object
                  maxRunning:
                    description: The most that one agent has running. The batch system may start any that it has, so no more than this are submitted either.
                    format: int64
                    maximum: 1000000
                    minimum: 1
                    type: integer
                  maxSubmitted:
                    description: The most jobs that one agent has in the batch system, queued or running. It holds the rest.
                    format: int64
                    maximum: 1000000
                    minimum: 1
                    type: integer
                  mpirun:
                    description: Whether a script's own `mpirun` works on this cluster. The default is true.
                    type: boolean
                  partition:
                    description: The partitions or queues to submit to, separated by commas. A job goes to those that can hold it, or to the one of them that it names. The default is the cluster's.
                    type: string
                  qos:
                    description: The QOS, on the same terms.
                    type: string
                  remoteShell:
                    description: A command that takes a host's name and a line of shell, such as `[ssh, -o, BatchMode=yes]`. If it is set, a job's nodes are reached through it, in a balanced tree, and not by srun or pbsdsh.
                    items:
                      type: string
                    type: array
                  scheduling:
                    description: How jobs are sized and ordered.
                    properties:
                      partialPlanAt:
                        description: 'For Shelves: a partial plan is made once this many nodes are free. The default is 1.'
                        format: int64
                        maximum: 1000000
                        minimum: 1
                        type: integer
                      planner:
                        description: 'The rule that picks sizes. Priced (the default): the soonest finish, with a price on nodes that rises with the load. Shelves: Monte-Carlo plans packed into shelves. Maui: the most weight for each node-second, or any shape that can be backfilled.'
                        enum:
                        - Priced
                        - Shelves
                        - Maui
                        type: string
                      queue:
                        description: 'Shared (the default): others submit too, so jobs wait in the batch system''s queue and are resized there. Dedicated (the default for Shelves): one agent has the partition to itself, holds the jobs, and submits each when the plan starts it.'
                        enum:
                        - Shared
                        - Dedicated
                        type: string
                      reshape:
                        description: Whether jobs whose checkpoints allow it may be stopped and resumed at another size, or run in a gap that is shorter than they are. The default is true. Only Priced does it.
                        type: boolean
                      reshapeAfter:
                        description: 'The least that a job runs before it is reshaped. The default is 30m. A job whose checkpoints are slow runs longer: 15 times their measured cost.'
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration above zero, such as 90s, 1h30m, 1.5h or 7d
                          rule: self.matches('^(([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?|[0-9]{1,5}[.][0-9]{1,3}[hm])$') && self.matches('[1-9]')
                      trials:
                        description: 'For Shelves: a plan is settled once this many trials in a row bring no gain. The default is 20.'
                        format: int64
                        maximum: 1000
                        minimum: 1
                        type: integer
                      weightFloor:
                        description: 'For Shelves: the least mean of each chosen weight over its job''s greatest, in percent. The default is 75.'
                        format: int64
                        maximum: 100
                        minimum: 0
                        type: integer
                    type: object
                  scratch:
                    description: A directory that the login node and all compute nodes share. Work directories and cached inputs go below it. The default is the agent's own directory.
                    maxLength: 1024
                    pattern: ^/[^\x00]*$
                    type: string
                  software:
                    description: The software that jobs may ask for.
                    items:
                      properties:
                        launcher:
                          description: The launcher for this software, if it differs from the profile's.
                          type: string
                        modules:
                          description: The modules that make it available, such as `[gcc/13, gromacs/2025.1]`.
                          items:
                            type: string
                          type: array
                        name:
                          description: The name that jobs ask for, in any letter case.
                          type: string
                        setup:
                          description: Lines for a bash login shell that do, run after those are loaded.
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                  speed:
                    description: How fast its nodes are, in percent of those that walltimes are estimated for. The default is 100. Faster clusters are preferred, and on a slower one a job is given more time.
                    format: int64
                    maximum: 10000
                    minimum: 10
                    type: integer
                  submitOptions:
                    description: More arguments for every sbatch or qsub, such as `[--constraint=cpu]`.
                    items:
                      type: string
                    type: array
                type: object
              tenants:
                description: Who may run jobs here. Nobody else may, including this site's own namespaces.
                items:
                  properties:
                    agent:
                      description: The agent that runs their jobs, as its own Unix account. The default is `default`.
                      maxLength: 63
                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                      type: string
                    namespaces:
                      description: Namespaces at that site. "*" stands for all.
                      items:
                        type: string
                      maxItems: 1024
                      minItems: 1
                      type: array
                    site:
                      description: 'The site where the jobs are created: this one, or a peer.'
                      maxLength: 63
                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                      type: string
                  required:
                  - site
                  - namespaces
                  type: object
                maxItems: 1024
                type: array
            type: object
            x-kubernetes-validations:
            - fieldPath: .peer
              message: a peer's cluster takes its profile and tenants from that peer
              rule: '!has(self.peer) || !(has(self.profile) || has(self.tenants) || has(self.agents))'
          status:
            default:
              observedGeneration: -1
            description: The cluster as this site last heard of it. The figures are refreshed at most twice a minute.
            properties:
              conditions:
                description: 'Ready: whether it takes jobs now, and if not, why.'
                items:
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause, in a sentence.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that the condition describes.
                      format: int64
                      type: integer
                    reason:
                      description: The cause, in one word.
                      type: string
                    status:
                      description: True or False.
                      enum:
                      - 'True'
                      - 'False'
                      type: string
                    type:
                      description: What the condition is about.
                      enum:
                      - Complete
                      - Failed
                      - Reconciling
                      - Stalled
                      - Witnessed
                      - CheckpointsFailing
                      - Ready
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - lastTransitionTime
                  - observedGeneration
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              dataRoots:
                description: The data roots on offer.
                items:
                  maxLength: 63
                  pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                  type: string
                type: array
              engines:
                description: The checkpoint engines, and the kinds of job under them, that have passed their tests.
                items:
                  type: string
                type: array
              gpuTypes:
                description: The types of GPU, and the other marks of nodes with GPUs, that a job may ask for.
                items:
                  type: string
                type: array
              idleNodes:
                default: 0
                description: Nodes with nothing on them.
                format: int64
                minimum: 0
                type: integer
              linkSpeed:
                description: The measured speed of the link to its site, in MB/s. It is absent for this site's own.
                format: int64
                minimum: 0
                type: integer
              nodes:
                default: 0
                description: Working nodes.
                format: int64
                minimum: 0
                type: integer
              observedGeneration:
                default: 0
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              queuedJobs:
                default: 0
                description: Jobs that wait in its queue, ours and others'.
                format: int64
                minimum: 0
                type: integer
              software:
                description: The software on offer.
                items:
                  type: string
                type: array
              system:
                description: The batch system.
                enum:
                - Slurm
                - TORQUE
                - OpenPBS
                - Local
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
