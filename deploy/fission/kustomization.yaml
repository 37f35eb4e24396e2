# Makes the router of Fission's chart run fngate. docs/fission.md shows how to use it.
#
# All of the chart's workloads share one image, so the patch aims at the router by name. Point the
# placeholder `fngate` at your own copy with an `images` entry.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target:
      group: apps
      kind: Deployment|DaemonSet
      name: router
    patch: |
      - {op: test, path: /spec/template/spec/containers/0/name, value: router}
      - {op: replace, path: /spec/template/spec/containers/0/image, value: fngate}
