# Generated from crds/model by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: jobs.decentsched.io
spec:
  group: decentsched.io
  names:
    categories:
    - decentsched
    kind: Job
    plural: jobs
    shortNames:
    - djob
    - djobs
    singular: job
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.subsystem
      name: Subsystem
      type: string
    - jsonPath: .status.nodes
      name: Nodes
      type: integer
    - jsonPath: .status.exitCode
      name: Exit
      type: integer
    - jsonPath: .status.checkpoint.time
      name: Checkpoint
      type: date
    - jsonPath: .status.conditions[?(@.type=="Stalled")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: 'A parallel job, placed on whichever batch cluster will finish it soonest. Use the short name djob: `kubectl get jobs` means batch/v1.'
        properties:
          spec:
            description: What to run, and at which sizes.
            properties:
              after:
                description: Jobs to wait for, wherever they run.
                items:
                  properties:
                    job:
                      description: The name of a Job in this namespace.
                      maxLength: 253
                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                      type: string
                    when:
                      description: 'What it must have done: Succeeded (the default), Failed, Ended or Started.'
                      enum:
                      - Succeeded
                      - Failed
                      - Ended
                      - Started
                      type: string
                  required:
                  - job
                  type: object
                maxItems: 1024
                type: array
              args:
                description: Arguments for the script or the command.
                items:
                  maxLength: 32768
                  type: string
                maxItems: 1024
                type: array
              array:
                description: Run once for each of many indices.
                properties:
                  indices:
                    description: Up to 100,000 indices, such as "0-999", "0-18:2" or "1,4,10-20". Each member finds its own in $DECENT_ARRAY_INDEX.
                    maxLength: 32768
                    pattern: ^[0-9]+(-[0-9]+(:[0-9]+)?)?(,[0-9]+(-[0-9]+(:[0-9]+)?)?)*$
                    type: string
                  maxRunning:
                    description: The most members that are queued or running at once, on all clusters together. It may be changed at any time.
                    format: int64
                    maximum: 100000
                    minimum: 1
                    type: integer
                required:
                - indices
                type: object
              batch:
                description: What a script that was written for Slurm or PBS expects. `decent submit` fills it in.
                properties:
                  append:
                    description: Add to those files if they are there. Otherwise only a job that resumes does.
                    type: boolean
                  dialect:
                    description: Slurm or PBS. The script finds that system's variables on any cluster.
                    enum:
                    - Slurm
                    - PBS
                    type: string
                  error:
                    description: The same for the standard error. By default that goes where the output does.
                    maxLength: 1024
                    type: string
                    x-kubernetes-validations:
                    - message: must be a relative path with no empty, '.' or '..' part
                      rule: '!self.matches(''(^|/)[.]{0,2}(/|$)|\\x00'')'
                  name:
                    description: The job's name in those variables. The default is the Job's.
                    maxLength: 256
                    type: string
                  needs:
                    description: 'What the script runs by name. Slurm or PBS: that system''s own commands. srun: only such options as can be followed on any cluster. mpirun: MPI''s own launcher.'
                    items:
                      enum:
                      - Slurm
                      - PBS
                      - srun
                      - mpirun
                      type: string
                    maxItems: 4
                    type: array
                  options:
                    additionalProperties:
                      maxLength: 1024
                      type: string
                    description: 'Options for the clusters that understand them, such as `constraint: ib`. docs/submit.md lists them, and says which keep the job off other clusters.'
                    maxProperties: 64
                    type: object
                  output:
                    description: A file in the work directory that gets the standard output, as well as the log does. %j, %A, %a, %x, %u and %N are filled in as sbatch does.
                    maxLength: 1024
                    type: string
                    x-kubernetes-validations:
                    - message: must be a relative path with no empty, '.' or '..' part
                      rule: '!self.matches(''(^|/)[.]{0,2}(/|$)|\\x00'')'
                required:
                - dialect
                type: object
              cancel:
                description: End the job without deleting it. Its outputs so far are collected.
                type: boolean
              checkpoint:
                description: How the job's progress is saved. Without this, the job fails at its walltime.
                properties:
                  appendOnly:
                    description: The files that match these only ever grow, so a checkpoint reads just their new ends.
                    items:
                      maxLength: 256
                      minLength: 1
                      type: string
                    maxItems: 64
                    type: array
                  crashSafe:
                    description: The job can resume from its files as they are at any instant. Snapshots are then taken on a timer, with its processes paused.
                    type: boolean
                  engine:
                    default: Files
                    description: 'Files: a checkpoint is a snapshot of the work directory, from which the job knows how to carry on. One is taken whenever the job runs `decent-ckpt commit`. DMTCP: it also holds the memory of the job''s processes, which need know nothing of it.'
                    enum:
                    - Files
                    - DMTCP
                    type: string
                  exclude:
                    description: Do not save the files that match these.
                    items:
                      maxLength: 256
                      minLength: 1
                      type: string
                    maxItems: 64
                    type: array
                  from:
                    description: A Checkpoint in this namespace to start from.
                    maxLength: 253
                    pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                    type: string
                  include:
                    description: Save only the files that match these globs, which are read as in a .gitignore file.
                    items:
                      maxLength: 256
                      minLength: 1
                      type: string
                    maxItems: 64
                    type: array
                  interval:
                    description: The time between checkpoints. The default follows from their cost and the job's size. A job that is not crashSafe is stopped, saved and started again in its allocation.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration above zero, such as 90s, 1h30m, 1.5h or 7d
                      rule: self.matches('^(([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?|[0-9]{1,5}[.][0-9]{1,3}[hm])$') && self.matches('[1-9]')
                  keep:
                    description: How many checkpoints are kept, to fall back on if the newest is damaged. The default is 2.
                    format: int64
                    maximum: 16
                    minimum: 1
                    type: integer
                  memory:
                    description: Memory to reserve on each node, on top of memoryPerNode. A checkpoint that fits is first written there, which holds the job up less than a disk does.
                    maxLength: 16
                    type: string
                    x-kubernetes-validations:
                    - message: must be a size above zero with a unit, such as 500Mi, 1.5Gi or 4G
                      rule: self.matches('^([0-9]{1,9}Mi|[0-9]{1,9}M|[0-9]{1,5}([.][0-9]{1,3})?(Gi|G)|[0-9]{1,2}([.][0-9]{1,3})?(Ti|T))$') && self.matches('[1-9]')
                  mpi:
                    description: 'For DMTCP: OpenMPI or MPICH, over TCP and shared memory, or MANA, which keeps the cluster''s fast interconnect. The job then goes only to clusters where that has passed its test. By default the MPI is told from the program.'
                    enum:
                    - OpenMPI
                    - MPICH
                    - MANA
                    type: string
                  reshape:
                    description: 'Whether the job may be stopped at a checkpoint to change its size, to make way for other jobs, or to fit a gap in the queue. By default that is done wherever it loses no work: by DMTCP, by the stop signal or file, or else at a commit. With true, a crashSafe job is also ended at a snapshot, which loses what it had not yet written.'
                    type: boolean
                  stopFile:
                    description: A file, relative to the work directory, whose appearance makes the job save and exit.
                    maxLength: 1024
                    type: string
                    x-kubernetes-validations:
                    - message: must be a relative path with no empty, '.' or '..' part
                      rule: '!self.matches(''(^|/)[.]{0,2}(/|$)|\\x00'')'
                  stopSignal:
                    description: A signal that makes the job save and exit. It goes to each of the job's processes that handles it, but not to launchers such as srun.
                    enum:
                    - TERM
                    - INT
                    - HUP
                    - QUIT
                    - USR1
                    - USR2
                    - URG
                    - XCPU
                    type: string
                  stopTimeout:
                    description: How long the job may take to save and exit. The default is 2m.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration above zero, such as 90s, 1h30m, 1.5h or 7d
                      rule: self.matches('^(([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?|[0-9]{1,5}[.][0-9]{1,3}[hm])$') && self.matches('[1-9]')
                type: object
                x-kubernetes-validations:
                - fieldPath: .mpi
                  message: is only for the engine DMTCP
                  rule: self.engine == 'DMTCP' || !has(self.mpi)
                - fieldPath: .engine
                  message: DMTCP saves a job as it runs, and takes no stopSignal or stopFile
                  rule: self.engine != 'DMTCP' || !(has(self.stopSignal) || has(self.stopFile))
              command:
                description: A program and its arguments, in place of a script. No shell reads them.
                items:
                  maxLength: 32768
                  type: string
                maxItems: 1024
                minItems: 1
                type: array
              container:
                description: A container to run in, on clusters whose profile has Apptainer.
                properties:
                  image:
                    description: 'An Apptainer image: a URI such as docker://python:3.13, or the path of a file or folder.'
                    maxLength: 1024
                    pattern: ^[^-\x00][^\x00]*$
                    type: string
                  scope:
                    description: 'Job (the default): all of it runs in the container, on one node. Tasks: the script runs outside, and each task that $DECENT_MPIRUN starts runs inside.'
                    enum:
                    - Job
                    - Tasks
                    type: string
                required:
                - image
                type: object
              dataRoots:
                description: Data roots that the job uses in place, so that the cluster's profile must have them. The path of `my-set` is in $DECENT_DATA_MY_SET.
                items:
                  maxLength: 63
                  pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                  type: string
                maxItems: 32
                type: array
              env:
                description: Environment variables to set.
                items:
                  properties:
                    name:
                      description: The variable's name. Names that begin with DECENT_ are reserved.
                      maxLength: 256
                      pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                      type: string
                      x-kubernetes-validations:
                      - message: names that begin with DECENT_ are reserved
                        rule: '!self.startsWith(''DECENT_'')'
                    value:
                      default: ''
                      description: Its value, taken literally.
                      maxLength: 32768
                      type: string
                    valueFrom:
                      description: Where to find the value instead.
                      maxProperties: 1
                      minProperties: 1
                      properties:
                        configMapKeyRef:
                          description: A key of a ConfigMap in the Job's namespace.
                          properties:
                            key:
                              description: The key, under data or binaryData.
                              maxLength: 253
                              minLength: 1
                              type: string
                            name:
                              description: The object's name.
                              maxLength: 253
                              pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                              type: string
                          required:
                          - name
                          - key
                          type: object
                        secretKeyRef:
                          description: A key of a Secret there. The job then runs only on this site's own clusters, unless the Secret's annotation decentsched.io/export lists other sites, or is "*".
                          properties:
                            key:
                              description: The key, under data or binaryData.
                              maxLength: 253
                              minLength: 1
                              type: string
                            name:
                              description: The object's name.
                              maxLength: 253
                              pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                              type: string
                          required:
                          - name
                          - key
                          type: object
                      type: object
                  required:
                  - name
                  type: object
                maxItems: 256
                type: array
              envFrom:
                description: ConfigMaps and Secrets whose every key becomes a variable. Those in env win.
                items:
                  maxProperties: 1
                  minProperties: 1
                  properties:
                    configMapRef:
                      description: A ConfigMap in the Job's namespace.
                      properties:
                        name:
                          description: The object's name.
                          maxLength: 253
                          pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                          type: string
                      required:
                      - name
                      type: object
                    secretRef:
                      description: A Secret there, on the terms of secretKeyRef.
                      properties:
                        name:
                          description: The object's name.
                          maxLength: 253
                          pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                          type: string
                      required:
                      - name
                      type: object
                  type: object
                maxItems: 32
                type: array
              failover:
                description: 'What happens when the job''s cluster falls silent. Automatic: the job holds a lease, pauses when that runs out, and is placed again. Manual: it runs on, and moves only after `decent declare-lost`. The default is Automatic if a third site can be the witness.'
                enum:
                - Automatic
                - Manual
                type: string
              inputs:
                description: Files and folders to put in the work directory. They are read once, before the first start.
                items:
                  properties:
                    configMap:
                      description: The ConfigMap, in the Job's namespace, that holds the file.
                      properties:
                        key:
                          description: The key, under data or binaryData.
                          maxLength: 253
                          minLength: 1
                          type: string
                        name:
                          description: The object's name.
                          maxLength: 253
                          pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                          type: string
                      required:
                      - name
                      - key
                      type: object
                    data:
                      description: A file or folder below a cluster's data root. It is copied, so the job may run anywhere.
                      properties:
                        path:
                          description: The path below it.
                          maxLength: 1024
                          type: string
                          x-kubernetes-validations:
                          - message: must be a relative path with no empty, '.' or '..' part
                            rule: '!self.matches(''(^|/)[.]{0,2}(/|$)|\\x00'')'
                        root:
                          description: The root's name in the cluster's profile.
                          maxLength: 63
                          pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                          type: string
                        subsystem:
                          description: The cluster. It may be left out if only one has a root of that name.
                          maxLength: 63
                          pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                          type: string
                      required:
                      - root
                      - path
                      type: object
                    job:
                      description: The outputs of another Job in this namespace. This job waits for that one to succeed.
                      properties:
                        name:
                          description: The Job's name.
                          maxLength: 253
                          pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                          type: string
                        path:
                          description: One file or folder of its outputs. The default is all. From an array, each member's goes into a folder that is named by its index.
                          maxLength: 1024
                          type: string
                          x-kubernetes-validations:
                          - message: must be a relative path with no empty, '.' or '..' part
                            rule: '!self.matches(''(^|/)[.]{0,2}(/|$)|\\x00'')'
                      required:
                      - name
                      type: object
                    path:
                      description: Where the file or folder goes, relative to the work directory. With "." a folder's contents go into the work directory itself.
                      maxLength: 1024
                      type: string
                      x-kubernetes-validations:
                      - message: must be a relative path with no empty, '.' or '..' part
                        rule: self == '.' || !self.matches('(^|/)[.]{0,2}(/|$)|\\x00')
                    secret:
                      description: 'A Secret that opens the url: with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION and AWS_ENDPOINT_URL for S3, or AUTHORIZATION for HTTPS. It never leaves this site.'
                      maxLength: 253
                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                      type: string
                    sha256:
                      description: The SHA-256 that the file at the url must have.
                      maxLength: 64
                      pattern: ^[0-9a-fA-F]{64}$
                      type: string
                    upload:
                      description: The hash of a file or folder on the submitter's machine. `decent submit --input` writes it, and the job waits until that or `decent upload` has sent the data.
                      maxLength: 64
                      pattern: ^[0-9a-f]{64}$
                      type: string
                    url:
                      description: https://HOST/PATH or s3://BUCKET/KEY. A key that ends in "/" is a folder.
                      maxLength: 4096
                      pattern: ^(https|s3)://[^\s/]+(/[^\x00]*)?$
                      type: string
                  required:
                  - path
                  type: object
                  x-kubernetes-validations:
                  - fieldPath: .path
                    message: give exactly one of configMap, upload, job, data and url
                    rule: '[has(self.configMap), has(self.upload), has(self.job), has(self.data), has(self.url)].exists_one(given, given)'
                  - fieldPath: .url
                    message: sha256 and secret are only for a url
                    rule: has(self.url) || !(has(self.sha256) || has(self.secret))
                maxItems: 256
                type: array
                x-kubernetes-list-map-keys:
                - path
                x-kubernetes-list-type: map
              lease:
                description: How long the job may run while cut off, if it holds a lease. The default is the site's, which is 30m unless changed; 5s is the least that takes effect.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration above zero, such as 90s, 1h30m, 1.5h or 7d
                  rule: self.matches('^(([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?|[0-9]{1,5}[.][0-9]{1,3}[hm])$') && self.matches('[1-9]')
              maxRunTime:
                description: The most time that all pieces of a job with checkpoints may run, in total. Work lost to a failure does not count. The default is twice the walltime.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration above zero, such as 90s, 1h30m, 1.5h or 7d
                  rule: self.matches('^(([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?|[0-9]{1,5}[.][0-9]{1,3}[hm])$') && self.matches('[1-9]')
              outputs:
                description: Where else the outputs go, once the job has succeeded. It is Complete when they are there.
                items:
                  properties:
                    data:
                      description: A folder below a cluster's writable data root.
                      properties:
                        path:
                          description: The path below it.
                          maxLength: 1024
                          type: string
                          x-kubernetes-validations:
                          - message: must be a relative path with no empty, '.' or '..' part
                            rule: '!self.matches(''(^|/)[.]{0,2}(/|$)|\\x00'')'
                        root:
                          description: The root's name in the cluster's profile.
                          maxLength: 63
                          pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                          type: string
                        subsystem:
                          description: The cluster. It may be left out if only one has a root of that name.
                          maxLength: 63
                          pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                          type: string
                      required:
                      - root
                      - path
                      type: object
                    include:
                      description: Only the files that match these globs, which are read as in a .gitignore file.
                      items:
                        maxLength: 256
                        minLength: 1
                        type: string
                      maxItems: 64
                      type: array
                    secret:
                      description: The Secret that opens it, as for an input.
                      maxLength: 253
                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                      type: string
                    url:
                      description: s3://BUCKET/PREFIX.
                      maxLength: 4096
                      pattern: ^s3://[^\s/]+(/[^\x00]*)?$
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - fieldPath: .url
                    message: give exactly one of url and data
                    rule: has(self.url) != has(self.data)
                maxItems: 16
                type: array
              penalty:
                description: What each second of this job's delay costs, beside other jobs'. A higher penalty gets a faster shape and, on a dedicated cluster, an earlier start. The default is 1.
                format: int64
                maximum: 1000
                minimum: 1
                type: integer
              placement:
                description: Which Subsystems may run the job. The default is all that accept its namespace.
                properties:
                  selector:
                    description: Only Subsystems with these labels.
                    properties:
                      matchExpressions:
                        description: Requirements that must all hold.
                        items:
                          properties:
                            key:
                              description: The label's key.
                              type: string
                            operator:
                              description: In, NotIn, Exists or DoesNotExist.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              description: The values for In and NotIn.
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                        maxItems: 64
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: Labels that a Subsystem must carry, with these values.
                        type: object
                    type: object
                  subsystems:
                    description: Only these Subsystems.
                    items:
                      maxLength: 63
                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                      type: string
                    maxItems: 256
                    type: array
                type: object
              rerun:
                description: Raise this above its highest value so far to run the job again from the start. What the job runs may be changed in the same edit.
                format: int64
                maximum: 1000000000
                minimum: 0
                type: integer
              rerunFailed:
                description: 'For an array: raise this in the same way to run again only the members that have failed.'
                format: int64
                maximum: 1000000000
                minimum: 0
                type: integer
              resources:
                description: What the job needs on each node.
                properties:
                  cpusPerTask:
                    description: CPUs for each task. The default is 1.
                    format: int64
                    maximum: 10000
                    minimum: 1
                    type: integer
                  gpuType:
                    description: The type of GPU, such as a100, in any letter case.
                    maxLength: 128
                    minLength: 1
                    type: string
                  gpusPerNode:
                    description: GPUs on each node.
                    format: int64
                    maximum: 1024
                    minimum: 0
                    type: integer
                  memoryPerCpu:
                    description: Memory for each CPU, in place of memoryPerNode.
                    maxLength: 16
                    type: string
                    x-kubernetes-validations:
                    - message: must be a size above zero with a unit, such as 500Mi, 1.5Gi or 4G
                      rule: self.matches('^([0-9]{1,9}Mi|[0-9]{1,9}M|[0-9]{1,5}([.][0-9]{1,3})?(Gi|G)|[0-9]{1,2}([.][0-9]{1,3})?(Ti|T))$') && self.matches('[1-9]')
                  memoryPerNode:
                    description: Memory on each node, such as 4Gi. The default is the cluster's.
                    maxLength: 16
                    type: string
                    x-kubernetes-validations:
                    - message: must be a size above zero with a unit, such as 500Mi, 1.5Gi or 4G
                      rule: self.matches('^([0-9]{1,9}Mi|[0-9]{1,9}M|[0-9]{1,5}([.][0-9]{1,3})?(Gi|G)|[0-9]{1,2}([.][0-9]{1,3})?(Ti|T))$') && self.matches('[1-9]')
                  tasksPerNode:
                    description: Tasks (MPI ranks) on each node. The default is 1, or as many as fit if a shape gives tasks.
                    format: int64
                    maximum: 10000
                    minimum: 1
                    type: integer
                type: object
              restart:
                description: 'Whether a job with no checkpoint may start again after a failure of the infrastructure: FromStart (the default) or Never. A job with a checkpoint resumes from it either way.'
                enum:
                - FromStart
                - Never
                type: string
              retries:
                description: How many attempts may end without adding a checkpoint before the job fails. The default is 5.
                format: int64
                maximum: 1000
                minimum: 0
                type: integer
              retryOnFailure:
                description: Also retry when the job itself exits with an error. Each such retry counts.
                type: boolean
              script:
                description: A script, run once on the first node, in the work directory. Without a `#!` line it runs under bash. Start parallel programs with `$DECENT_MPIRUN`.
                maxLength: 262144
                minLength: 1
                type: string
              shapes:
                description: The sizes that the job can run at. One shape makes a rigid job. With several, the cluster's agent picks one for its load, and may pick another after a restart.
                items:
                  properties:
                    nodes:
                      description: The number of nodes.
                      format: int64
                      maximum: 100000
                      minimum: 1
                      type: integer
                    tasks:
                      description: The number of tasks, in place of nodes. They are packed onto as few nodes as hold them.
                      format: int64
                      maximum: 10000000
                      minimum: 1
                      type: integer
                    walltime:
                      description: The estimated total run time at this size, such as 90m, 36h or 7d.
                      maxLength: 32
                      type: string
                      x-kubernetes-validations:
                      - message: must be a duration above zero, such as 90s, 1h30m, 1.5h or 7d
                        rule: self.matches('^(([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?|[0-9]{1,5}[.][0-9]{1,3}[hm])$') && self.matches('[1-9]')
                    weight:
                      description: How much this size is preferred to the others. The default is 1.
                      format: int64
                      maximum: 1000000
                      minimum: 1
                      type: integer
                  required:
                  - walltime
                  type: object
                  x-kubernetes-validations:
                  - fieldPath: .nodes
                    message: give exactly one of nodes and tasks
                    rule: has(self.nodes) != has(self.tasks)
                maxItems: 32
                minItems: 1
                type: array
              software:
                description: Software that the cluster's profile must offer. The profile loads it before the job starts.
                items:
                  maxLength: 128
                  minLength: 1
                  type: string
                maxItems: 32
                type: array
              suspend:
                description: Stop the job at a checkpoint and give up its nodes, until this is unset. A running job without `checkpoint` is left to run.
                type: boolean
              workDir:
                description: An existing directory on the cluster to run in, in place of a private one. It ties the job to the first cluster that has it, is never cleaned, and forbids a restart from the start.
                maxLength: 1024
                pattern: ^/[^\x00]*$
                type: string
            required:
            - shapes
            type: object
            x-kubernetes-validations:
            - fieldPath: .script
              message: give exactly one of script and command
              rule: has(self.script) != has(self.command)
            - fieldPath: .array
              message: a Job cannot become an array, or cease to be one
              rule: has(self.array) == has(oldSelf.array)
            - fieldPath: .checkpoint.memory
              message: needs resources.memoryPerNode, to which it is added
              rule: '!has(self.checkpoint) || !has(self.checkpoint.memory) || has(self.resources) && has(self.resources.memoryPerNode)'
            - fieldPath: .checkpoint.mpi
              message: 'MANA takes a command: the MPI program, which is started once for each task'
              rule: '!has(self.checkpoint) || !has(self.checkpoint.mpi) || self.checkpoint.mpi != ''MANA'' || has(self.command)'
          status:
            default:
              observedGeneration: -1
            description: Where the job is, and what has happened to it.
            properties:
              abandoned:
                description: The placement that was out of reach when the job ended. Its files are left on its cluster.
                format: int64
                minimum: 0
                type: integer
              array:
                description: 'For an array: how far its members are.'
                properties:
                  failed:
                    default: 0
                    description: Those that have failed, after all their retries.
                    format: int64
                    minimum: 0
                    type: integer
                  failedIndices:
                    description: Their indices, cut short after 1,000 characters. `decent queue JOB` lists every member.
                    type: string
                  ledger:
                    description: The latest of the members' own statuses, which lie in this site's store.
                    properties:
                      digest:
                        description: Its hash.
                        maxLength: 64
                        pattern: ^[0-9a-f]{64}$
                        type: string
                      file:
                        description: The file that it is in.
                        maxLength: 63
                        pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                        type: string
                      length:
                        description: Its length.
                        format: int64
                        minimum: 0
                        type: integer
                      offset:
                        description: Where it begins.
                        format: int64
                        minimum: 0
                        type: integer
                    required:
                    - file
                    - offset
                    - length
                    - digest
                    type: object
                  members:
                    default: 0
                    description: The number of members.
                    format: int64
                    minimum: 0
                    type: integer
                  rerunFailed:
                    description: The highest value of spec.rerunFailed so far.
                    format: int64
                    minimum: 0
                    type: integer
                  round:
                    description: Counts the times that all or the failed members were run again.
                    format: int64
                    minimum: 0
                    type: integer
                  running:
                    default: 0
                    description: Those that run.
                    format: int64
                    minimum: 0
                    type: integer
                  since:
                    description: The round in which all last were.
                    format: int64
                    minimum: 0
                    type: integer
                  subsystems:
                    additionalProperties:
                      format: int64
                      minimum: 0
                      type: integer
                    description: How many members each cluster has now.
                    type: object
                  succeeded:
                    default: 0
                    description: Those that have succeeded.
                    format: int64
                    minimum: 0
                    type: integer
                  waiting:
                    default: 0
                    description: Those that have yet to start, or to start again.
                    format: int64
                    minimum: 0
                    type: integer
                type: object
              attempts:
                description: The latest attempts, oldest first.
                items:
                  description: One submission to a batch system.
                  properties:
                    endedAt:
                      description: When it ended.
                      format: date-time
                      type: string
                    message:
                      description: More on why it ended.
                      type: string
                    nativeId:
                      description: The batch system's id for it.
                      type: string
                    nodes:
                      description: The number of nodes.
                      format: int64
                      minimum: 0
                      type: integer
                    passedOver:
                      description: Why a newer Checkpoint was passed over for that one.
                      type: string
                    placement:
                      description: The placement that it belongs to.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: Why it ended. Failed is the job's own error; Paused means that its time ran out after it had been paused; Interrupted, that the batch system cancelled, preempted or lost it; Reshaped, that it was stopped at a checkpoint to change its size or to make way; Vacated, that it was stopped at one to be suspended or moved; Unfit, that these nodes could not take its checkpoint; RestoreFailed, that the checkpoint would not start; EngineFailed, that DMTCP died or hung.
                      enum:
                      - Succeeded
                      - Failed
                      - Walltime
                      - Paused
                      - NodeFailure
                      - Interrupted
                      - SetupFailed
                      - Unfit
                      - RestoreFailed
                      - EngineFailed
                      - Reshaped
                      - Vacated
                      - Withdrawn
                      - Cancelled
                      - ClusterLost
                      type: string
                    restoredFrom:
                      description: The Checkpoint that it resumed from.
                      type: string
                    run:
                      description: Its number within that placement.
                      format: int64
                      minimum: 0
                      type: integer
                    startedAt:
                      description: When it was allowed to start.
                      format: date-time
                      type: string
                    startedOver:
                      description: An earlier attempt had run but left no checkpoint, so this one began again from the start.
                      type: boolean
                    subsystem:
                      description: The cluster.
                      maxLength: 63
                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                      type: string
                    tasks:
                      description: The number of tasks.
                      format: int64
                      minimum: 0
                      type: integer
                    why:
                      description: Why this size was chosen.
                      type: string
                  required:
                  - placement
                  - run
                  - subsystem
                  - nodes
                  - tasks
                  - why
                  type: object
                type: array
              candidates:
                description: The clusters and sizes that it was chosen from, best first. `decent explain` prints them.
                items:
                  description: One cluster that was looked at when the job was last placed.
                  properties:
                    delivery:
                      description: The seconds expected for delivering the job's files.
                      format: int64
                      minimum: 0
                      type: integer
                    lost:
                      description: Why it lost. It is absent for the one that was chosen.
                      type: string
                    sizes:
                      description: What was expected of each of the job's shapes there, in the spec's order.
                      items:
                        properties:
                          cost:
                            description: Delivery, wait and run, with the price of the nodes, over the shape's weight. The least wins.
                            format: int64
                            minimum: 0
                            type: integer
                          misfit:
                            description: Why the shape cannot run there.
                            type: string
                          nodes:
                            description: The number of nodes.
                            format: int64
                            minimum: 0
                            type: integer
                          run:
                            description: The seconds expected for the run.
                            format: int64
                            minimum: 0
                            type: integer
                          wait:
                            description: The seconds expected in the queue.
                            format: int64
                            minimum: 0
                            type: integer
                        required:
                        - nodes
                        type: object
                      type: array
                    subsystem:
                      description: The cluster.
                      maxLength: 63
                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                      type: string
                  required:
                  - subsystem
                  type: object
                type: array
              checkpoint:
                description: The last checkpoint held off the cluster, in this site's store.
                properties:
                  after:
                    description: 'If the job committed it: the seconds since its checkpoint before, or since it started.'
                    format: int64
                    minimum: 0
                    type: integer
                  memory:
                    description: Set if it holds the memory of the job's processes.
                    properties:
                      anchor:
                        description: Names the directory that they expect on each node.
                        maxLength: 63
                        pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                        type: string
                      groups:
                        description: The processes of one node form a group, and stay together. The head node's comes first.
                        items:
                          description: Groups of one size.
                          properties:
                            count:
                              description: How many there are.
                              format: int64
                              minimum: 0
                              type: integer
                            tasks:
                              description: The tasks of each.
                              format: int64
                              minimum: 0
                              type: integer
                          required:
                          - count
                          - tasks
                          type: object
                        type: array
                      mebibytesPerTask:
                        description: The mebibytes that the largest group holds for each of its tasks.
                        format: int64
                        minimum: 0
                        type: integer
                      platform:
                        description: What the processes ran on.
                        properties:
                          arch:
                            description: The architecture, such as x86_64.
                            type: string
                          cpu:
                            description: The extensions of its instruction set, separated by spaces.
                            type: string
                          dmtcp:
                            description: DMTCP's version.
                            type: string
                          kernel:
                            description: The kernel's major and minor version.
                            type: string
                          libc:
                            description: The C library and its version.
                            type: string
                        required:
                        - arch
                        - cpu
                        - kernel
                        - libc
                        - dmtcp
                        type: object
                    required:
                    - groups
                    - mebibytesPerTask
                    - platform
                    - anchor
                    type: object
                  millis:
                    description: The milliseconds from its beginning until it was in the cluster's store.
                    format: int64
                    minimum: 0
                    type: integer
                  number:
                    description: Counts the job's checkpoints from 1. It is 0 for one that came from another job.
                    format: int64
                    minimum: 0
                    type: integer
                  placement:
                    description: The placement that took it.
                    format: int64
                    minimum: 0
                    type: integer
                  progress:
                    description: The running that it contains.
                    properties:
                      millionths:
                        description: The same time, in millionths of the walltime of the shapes that it was run at.
                        format: int64
                        minimum: 0
                        type: integer
                      seconds:
                        description: The time run, at any size.
                        format: int64
                        minimum: 0
                        type: integer
                    required:
                    - seconds
                    - millionths
                    type: object
                  request:
                    description: The UID of the newest request for a checkpoint that it answers.
                    maxLength: 63
                    pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                    type: string
                  run:
                    description: The run that took it.
                    format: int64
                    minimum: 0
                    type: integer
                  snapshot:
                    description: The saved files.
                    properties:
                      bytes:
                        description: Their total size, uncompressed.
                        format: int64
                        minimum: 0
                        type: integer
                      files:
                        description: The number of files.
                        format: int64
                        minimum: 0
                        type: integer
                      manifest:
                        description: The hash of the list of files, which in turn holds the hashes of their contents.
                        maxLength: 64
                        pattern: ^[0-9a-f]{64}$
                        type: string
                    required:
                    - manifest
                    - files
                    - bytes
                    type: object
                  stallMillis:
                    description: For how many of those the job was kept from its work.
                    format: int64
                    minimum: 0
                    type: integer
                  time:
                    description: When it was taken.
                    format: date-time
                    type: string
                required:
                - number
                - placement
                - run
                - time
                - snapshot
                - progress
                type: object
              conditions:
                description: Complete, Failed, Reconciling, Stalled, Witnessed and CheckpointsFailing.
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
              earlierCheckpoints:
                description: Those before it that are kept too, newest first.
                items:
                  description: One checkpoint of a job.
                  properties:
                    after:
                      description: 'If the job committed it: the seconds since its checkpoint before, or since it started.'
                      format: int64
                      minimum: 0
                      type: integer
                    memory:
                      description: Set if it holds the memory of the job's processes.
                      properties:
                        anchor:
                          description: Names the directory that they expect on each node.
                          maxLength: 63
                          pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                          type: string
                        groups:
                          description: The processes of one node form a group, and stay together. The head node's comes first.
                          items:
                            description: Groups of one size.
                            properties:
                              count:
                                description: How many there are.
                                format: int64
                                minimum: 0
                                type: integer
                              tasks:
                                description: The tasks of each.
                                format: int64
                                minimum: 0
                                type: integer
                            required:
                            - count
                            - tasks
                            type: object
                          type: array
                        mebibytesPerTask:
                          description: The mebibytes that the largest group holds for each of its tasks.
                          format: int64
                          minimum: 0
                          type: integer
                        platform:
                          description: What the processes ran on.
                          properties:
                            arch:
                              description: The architecture, such as x86_64.
                              type: string
                            cpu:
                              description: The extensions of its instruction set, separated by spaces.
                              type: string
                            dmtcp:
                              description: DMTCP's version.
                              type: string
                            kernel:
                              description: The kernel's major and minor version.
                              type: string
                            libc:
                              description: The C library and its version.
                              type: string
                          required:
                          - arch
                          - cpu
                          - kernel
                          - libc
                          - dmtcp
                          type: object
                      required:
                      - groups
                      - mebibytesPerTask
                      - platform
                      - anchor
                      type: object
                    millis:
                      description: The milliseconds from its beginning until it was in the cluster's store.
                      format: int64
                      minimum: 0
                      type: integer
                    number:
                      description: Counts the job's checkpoints from 1. It is 0 for one that came from another job.
                      format: int64
                      minimum: 0
                      type: integer
                    placement:
                      description: The placement that took it.
                      format: int64
                      minimum: 0
                      type: integer
                    progress:
                      description: The running that it contains.
                      properties:
                        millionths:
                          description: The same time, in millionths of the walltime of the shapes that it was run at.
                          format: int64
                          minimum: 0
                          type: integer
                        seconds:
                          description: The time run, at any size.
                          format: int64
                          minimum: 0
                          type: integer
                      required:
                      - seconds
                      - millionths
                      type: object
                    request:
                      description: The UID of the newest request for a checkpoint that it answers.
                      maxLength: 63
                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                      type: string
                    run:
                      description: The run that took it.
                      format: int64
                      minimum: 0
                      type: integer
                    snapshot:
                      description: The saved files.
                      properties:
                        bytes:
                          description: Their total size, uncompressed.
                          format: int64
                          minimum: 0
                          type: integer
                        files:
                          description: The number of files.
                          format: int64
                          minimum: 0
                          type: integer
                        manifest:
                          description: The hash of the list of files, which in turn holds the hashes of their contents.
                          maxLength: 64
                          pattern: ^[0-9a-f]{64}$
                          type: string
                      required:
                      - manifest
                      - files
                      - bytes
                      type: object
                    stallMillis:
                      description: For how many of those the job was kept from its work.
                      format: int64
                      minimum: 0
                      type: integer
                    time:
                      description: When it was taken.
                      format: date-time
                      type: string
                  required:
                  - number
                  - placement
                  - run
                  - time
                  - snapshot
                  - progress
                  type: object
                type: array
              exitCode:
                description: The job's exit code, or 128 plus the signal that killed it.
                format: int32
                type: integer
              finishedAt:
                description: When the job ended.
                format: date-time
                type: string
              generations:
                description: The highest checkpoint number so far.
                format: int64
                minimum: 0
                type: integer
              inputs:
                description: The input files, as they were read.
                properties:
                  bytes:
                    description: Their total size, uncompressed.
                    format: int64
                    minimum: 0
                    type: integer
                  files:
                    description: The number of files.
                    format: int64
                    minimum: 0
                    type: integer
                  manifest:
                    description: The hash of the list of files, which in turn holds the hashes of their contents.
                    maxLength: 64
                    pattern: ^[0-9a-f]{64}$
                    type: string
                required:
                - manifest
                - files
                - bytes
                type: object
              message:
                description: How the job ended, in a sentence.
                type: string
              nodes:
                description: The number of nodes of the latest attempt.
                format: int64
                minimum: 0
                type: integer
              observedGeneration:
                default: -1
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              outputs:
                description: The new and changed files, which `decent get` fetches.
                properties:
                  bytes:
                    description: Their total size, uncompressed.
                    format: int64
                    minimum: 0
                    type: integer
                  files:
                    description: The number of files.
                    format: int64
                    minimum: 0
                    type: integer
                  manifest:
                    description: The hash of the list of files, which in turn holds the hashes of their contents.
                    maxLength: 64
                    pattern: ^[0-9a-f]{64}$
                    type: string
                required:
                - manifest
                - files
                - bytes
                type: object
              phase:
                default: Pending
                description: Pending (in no batch queue yet), Queued, Running, Suspended (paused, or by spec.suspend), Succeeded or Failed.
                enum:
                - Pending
                - Queued
                - Running
                - Suspended
                - Succeeded
                - Failed
                type: string
              placement:
                description: The placement in force.
                properties:
                  fenced:
                    description: The origin will grant this placement nothing more.
                    type: boolean
                  host:
                    description: The agent.
                    properties:
                      agent:
                        description: The agent's name.
                        maxLength: 63
                        pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                        type: string
                      key:
                        description: The hash of the agent's public key.
                        maxLength: 64
                        pattern: ^[0-9a-f]{64}$
                        type: string
                      site:
                        description: The site that the agent is enrolled at.
                        maxLength: 63
                        pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                        type: string
                      subsystem:
                        description: That site's name for the cluster.
                        maxLength: 63
                        pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                        type: string
                    required:
                    - site
                    - subsystem
                    - agent
                    - key
                    type: object
                  lease:
                    description: How long each grant lasts. Without a lease, the first grant lasts for ever.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration above zero, such as 90s, 1h30m, 1.5h or 7d
                      rule: self.matches('^(([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?|[0-9]{1,5}[.][0-9]{1,3}[hm])$') && self.matches('[1-9]')
                  number:
                    description: Counts the job's placements from 1.
                    format: int64
                    minimum: 0
                    type: integer
                  subsystem:
                    description: This site's name for the cluster.
                    maxLength: 63
                    pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                    type: string
                  witness:
                    description: The site that also renews the lease.
                    properties:
                      era:
                        description: Rises each time that site is restored from a backup.
                        format: int64
                        minimum: 0
                        type: integer
                      site:
                        description: The witness's site.
                        maxLength: 63
                        pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                        type: string
                    required:
                    - site
                    type: object
                required:
                - number
                - subsystem
                - host
                type: object
              placements:
                description: The highest placement number so far.
                format: int64
                minimum: 0
                type: integer
              published:
                description: The hash of spec.outputs, once the outputs have been copied there.
                maxLength: 64
                pattern: ^[0-9a-f]{64}$
                type: string
              reason:
                description: Why the job failed, in one word.
                enum:
                - Error
                - Walltime
                - MaxRunTime
                - RetriesExhausted
                - RestartForbidden
                - Cancelled
                - Invalid
                - OutputsUncollected
                - CheckpointsUnusable
                - MembersFailed
                type: string
              rerun:
                description: The highest value of spec.rerun so far.
                format: int64
                minimum: 0
                type: integer
              retries:
                description: The retries used.
                format: int64
                minimum: 0
                type: integer
              startedAt:
                description: When the job first started.
                format: date-time
                type: string
              subsystem:
                description: The Subsystem that has the job, or last had it.
                maxLength: 63
                pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                type: string
              why:
                description: Why this cluster was chosen. Each attempt says why its size was.
                type: string
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - fieldPath: .spec.script
          message: cannot change once the job has started; raise spec.rerun in the same edit to run it again
          rule: '!has(oldSelf.status) || !(has(oldSelf.status.placement) || has(oldSelf.status.startedAt) || has(oldSelf.status.finishedAt)) || (has(self.spec.script) ? has(oldSelf.spec.script) && self.spec.script == oldSelf.spec.script : !has(oldSelf.spec.script)) || has(self.spec.rerun) && self.spec.rerun > (has(oldSelf.status.rerun) ? oldSelf.status.rerun : 0)'
        - fieldPath: .spec.command
          message: cannot change once the job has started; raise spec.rerun in the same edit to run it again
          rule: '!has(oldSelf.status) || !(has(oldSelf.status.placement) || has(oldSelf.status.startedAt) || has(oldSelf.status.finishedAt)) || (has(self.spec.command) ? has(oldSelf.spec.command) && self.spec.command == oldSelf.spec.command : !has(oldSelf.spec.command)) || has(self.spec.rerun) && self.spec.rerun > (has(oldSelf.status.rerun) ? oldSelf.status.rerun : 0)'
        - fieldPath: .spec.args
          message: cannot change once the job has started; raise spec.rerun in the same edit to run it again
          rule: '!has(oldSelf.status) || !(has(oldSelf.status.placement) || has(oldSelf.status.startedAt) || has(oldSelf.status.finishedAt)) || (has(self.spec.args) ? has(oldSelf.spec.args) && self.spec.args == oldSelf.spec.args : !has(oldSelf.spec.args)) || has(self.spec.rerun) && self.spec.rerun > (has(oldSelf.status.rerun) ? oldSelf.status.rerun : 0)'
        - fieldPath: .spec.env
          message: cannot change once the job has started; raise spec.rerun in the same edit to run it again
          rule: '!has(oldSelf.status) || !(has(oldSelf.status.placement) || has(oldSelf.status.startedAt) || has(oldSelf.status.finishedAt)) || (has(self.spec.env) ? has(oldSelf.spec.env) && self.spec.env == oldSelf.spec.env : !has(oldSelf.spec.env)) || has(self.spec.rerun) && self.spec.rerun > (has(oldSelf.status.rerun) ? oldSelf.status.rerun : 0)'
        - fieldPath: .spec.envFrom
          message: cannot change once the job has started; raise spec.rerun in the same edit to run it again
          rule: '!has(oldSelf.status) || !(has(oldSelf.status.placement) || has(oldSelf.status.startedAt) || has(oldSelf.status.finishedAt)) || (has(self.spec.envFrom) ? has(oldSelf.spec.envFrom) && self.spec.envFrom == oldSelf.spec.envFrom : !has(oldSelf.spec.envFrom)) || has(self.spec.rerun) && self.spec.rerun > (has(oldSelf.status.rerun) ? oldSelf.status.rerun : 0)'
        - fieldPath: .spec.container
          message: cannot change once the job has started; raise spec.rerun in the same edit to run it again
          rule: '!has(oldSelf.status) || !(has(oldSelf.status.placement) || has(oldSelf.status.startedAt) || has(oldSelf.status.finishedAt)) || (has(self.spec.container) ? has(oldSelf.spec.container) && self.spec.container == oldSelf.spec.container : !has(oldSelf.spec.container)) || has(self.spec.rerun) && self.spec.rerun > (has(oldSelf.status.rerun) ? oldSelf.status.rerun : 0)'
        - fieldPath: .spec.dataRoots
          message: cannot change once the job has started; raise spec.rerun in the same edit to run it again
          rule: '!has(oldSelf.status) || !(has(oldSelf.status.placement) || has(oldSelf.status.startedAt) || has(oldSelf.status.finishedAt)) || (has(self.spec.dataRoots) ? has(oldSelf.spec.dataRoots) && self.spec.dataRoots == oldSelf.spec.dataRoots : !has(oldSelf.spec.dataRoots)) || has(self.spec.rerun) && self.spec.rerun > (has(oldSelf.status.rerun) ? oldSelf.status.rerun : 0)'
        - fieldPath: .spec.batch
          message: cannot change once the job has started; raise spec.rerun in the same edit to run it again
          rule: '!has(oldSelf.status) || !(has(oldSelf.status.placement) || has(oldSelf.status.startedAt) || has(oldSelf.status.finishedAt)) || (has(self.spec.batch) ? has(oldSelf.spec.batch) && self.spec.batch == oldSelf.spec.batch : !has(oldSelf.spec.batch)) || has(self.spec.rerun) && self.spec.rerun > (has(oldSelf.status.rerun) ? oldSelf.status.rerun : 0)'
        - fieldPath: .spec.shapes
          message: cannot change once the job has started; raise spec.rerun in the same edit to run it again
          rule: '!has(oldSelf.status) || !(has(oldSelf.status.placement) || has(oldSelf.status.startedAt) || has(oldSelf.status.finishedAt)) || (has(self.spec.shapes) ? has(oldSelf.spec.shapes) && self.spec.shapes == oldSelf.spec.shapes : !has(oldSelf.spec.shapes)) || has(self.spec.rerun) && self.spec.rerun > (has(oldSelf.status.rerun) ? oldSelf.status.rerun : 0)'
        - fieldPath: .spec.penalty
          message: cannot change once the job has started; raise spec.rerun in the same edit to run it again
          rule: '!has(oldSelf.status) || !(has(oldSelf.status.placement) || has(oldSelf.status.startedAt) || has(oldSelf.status.finishedAt)) || (has(self.spec.penalty) ? has(oldSelf.spec.penalty) && self.spec.penalty == oldSelf.spec.penalty : !has(oldSelf.spec.penalty)) || has(self.spec.rerun) && self.spec.rerun > (has(oldSelf.status.rerun) ? oldSelf.status.rerun : 0)'
        - fieldPath: .spec.resources
          message: cannot change once the job has started; raise spec.rerun in the same edit to run it again
          rule: '!has(oldSelf.status) || !(has(oldSelf.status.placement) || has(oldSelf.status.startedAt) || has(oldSelf.status.finishedAt)) || (has(self.spec.resources) ? has(oldSelf.spec.resources) && self.spec.resources == oldSelf.spec.resources : !has(oldSelf.spec.resources)) || has(self.spec.rerun) && self.spec.rerun > (has(oldSelf.status.rerun) ? oldSelf.status.rerun : 0)'
        - fieldPath: .spec.software
          message: cannot change once the job has started; raise spec.rerun in the same edit to run it again
          rule: '!has(oldSelf.status) || !(has(oldSelf.status.placement) || has(oldSelf.status.startedAt) || has(oldSelf.status.finishedAt)) || (has(self.spec.software) ? has(oldSelf.spec.software) && self.spec.software == oldSelf.spec.software : !has(oldSelf.spec.software)) || has(self.spec.rerun) && self.spec.rerun > (has(oldSelf.status.rerun) ? oldSelf.status.rerun : 0)'
        - fieldPath: .spec.inputs
          message: cannot change once the job has started; raise spec.rerun in the same edit to run it again
          rule: '!has(oldSelf.status) || !(has(oldSelf.status.placement) || has(oldSelf.status.startedAt) || has(oldSelf.status.finishedAt)) || (has(self.spec.inputs) ? has(oldSelf.spec.inputs) && self.spec.inputs == oldSelf.spec.inputs : !has(oldSelf.spec.inputs)) || has(self.spec.rerun) && self.spec.rerun > (has(oldSelf.status.rerun) ? oldSelf.status.rerun : 0)'
        - fieldPath: .spec.workDir
          message: cannot change once the job has started; raise spec.rerun in the same edit to run it again
          rule: '!has(oldSelf.status) || !(has(oldSelf.status.placement) || has(oldSelf.status.startedAt) || has(oldSelf.status.finishedAt)) || (has(self.spec.workDir) ? has(oldSelf.spec.workDir) && self.spec.workDir == oldSelf.spec.workDir : !has(oldSelf.spec.workDir)) || has(self.spec.rerun) && self.spec.rerun > (has(oldSelf.status.rerun) ? oldSelf.status.rerun : 0)'
        - fieldPath: .spec.checkpoint
          message: cannot change once the job has started; raise spec.rerun in the same edit to run it again
          rule: '!has(oldSelf.status) || !(has(oldSelf.status.placement) || has(oldSelf.status.startedAt) || has(oldSelf.status.finishedAt)) || (has(self.spec.checkpoint) ? has(oldSelf.spec.checkpoint) && self.spec.checkpoint == oldSelf.spec.checkpoint : !has(oldSelf.spec.checkpoint)) || has(self.spec.rerun) && self.spec.rerun > (has(oldSelf.status.rerun) ? oldSelf.status.rerun : 0)'
        - fieldPath: .spec.restart
          message: cannot change once the job has started; raise spec.rerun in the same edit to run it again
          rule: '!has(oldSelf.status) || !(has(oldSelf.status.placement) || has(oldSelf.status.startedAt) || has(oldSelf.status.finishedAt)) || (has(self.spec.restart) ? has(oldSelf.spec.restart) && self.spec.restart == oldSelf.spec.restart : !has(oldSelf.spec.restart)) || has(self.spec.rerun) && self.spec.rerun > (has(oldSelf.status.rerun) ? oldSelf.status.rerun : 0)'
        - fieldPath: .spec.retries
          message: cannot change once the job has started; raise spec.rerun in the same edit to run it again
          rule: '!has(oldSelf.status) || !(has(oldSelf.status.placement) || has(oldSelf.status.startedAt) || has(oldSelf.status.finishedAt)) || (has(self.spec.retries) ? has(oldSelf.spec.retries) && self.spec.retries == oldSelf.spec.retries : !has(oldSelf.spec.retries)) || has(self.spec.rerun) && self.spec.rerun > (has(oldSelf.status.rerun) ? oldSelf.status.rerun : 0)'
        - fieldPath: .spec.retryOnFailure
          message: cannot change once the job has started; raise spec.rerun in the same edit to run it again
          rule: '!has(oldSelf.status) || !(has(oldSelf.status.placement) || has(oldSelf.status.startedAt) || has(oldSelf.status.finishedAt)) || (has(self.spec.retryOnFailure) ? has(oldSelf.spec.retryOnFailure) && self.spec.retryOnFailure == oldSelf.spec.retryOnFailure : !has(oldSelf.spec.retryOnFailure)) || has(self.spec.rerun) && self.spec.rerun > (has(oldSelf.status.rerun) ? oldSelf.status.rerun : 0)'
        - fieldPath: .spec.maxRunTime
          message: cannot change once the job has started; raise spec.rerun in the same edit to run it again
          rule: '!has(oldSelf.status) || !(has(oldSelf.status.placement) || has(oldSelf.status.startedAt) || has(oldSelf.status.finishedAt)) || (has(self.spec.maxRunTime) ? has(oldSelf.spec.maxRunTime) && self.spec.maxRunTime == oldSelf.spec.maxRunTime : !has(oldSelf.spec.maxRunTime)) || has(self.spec.rerun) && self.spec.rerun > (has(oldSelf.status.rerun) ? oldSelf.status.rerun : 0)'
        - fieldPath: .spec.array.indices
          message: cannot change once the job has started; raise spec.rerun in the same edit to run it again
          rule: '!has(oldSelf.status) || !(has(oldSelf.status.placement) || has(oldSelf.status.startedAt) || has(oldSelf.status.finishedAt)) || (!has(self.spec.array) || !has(oldSelf.spec.array) || self.spec.array.indices == oldSelf.spec.array.indices) || has(self.spec.rerun) && self.spec.rerun > (has(oldSelf.status.rerun) ? oldSelf.status.rerun : 0)'
    selectableFields:
    - jsonPath: .status.phase
    - jsonPath: .status.subsystem
    served: true
    storage: true
    subresources:
      status: {}
