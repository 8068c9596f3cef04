# Generated from crds/model by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: checkpoints.decentsched.io
spec:
  group: decentsched.io
  names:
    categories:
    - decentsched
    kind: Checkpoint
    plural: checkpoints
    shortNames:
    - dckpt
    - dckpts
    singular: checkpoint
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.job
      name: Job
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.generation.number
      name: Generation
      type: integer
    - jsonPath: .status.generation.snapshot.bytes
      name: Bytes
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One verified generation of a job. Create one to ask a running job for a checkpoint now.
        properties:
          spec:
            description: Names the job. Creating a Checkpoint asks that job for one now.
            properties:
              job:
                description: The name of a Job in this namespace.
                maxLength: 253
                minLength: 1
                type: string
            required:
            - job
            type: object
            x-kubernetes-validations:
            - message: a Checkpoint's spec cannot be changed
              rule: self == oldSelf
          status:
            description: What is held, or why nothing is yet.
            properties:
              generation:
                description: The generation, whose every hash was verified as it reached this site's store.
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
              jobUid:
                description: The UID of the Job that it belongs to.
                maxLength: 63
                pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                type: string
              message:
                description: Why it is not ready.
                type: string
              phase:
                default: Pending
                description: Pending, Ready or Failed.
                enum:
                - Pending
                - Ready
                - Failed
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
