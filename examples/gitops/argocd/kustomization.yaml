# Add this to the `components` of the kustomization that installs Argo CD.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: argocd-cm
    behavior: merge
    files:
      - resource.customizations.health.decentsched.io_Job=job.lua
      - resource.customizations.health.decentsched.io_Subsystem=subsystem.lua
