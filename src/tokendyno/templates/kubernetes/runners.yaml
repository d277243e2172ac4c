# Values for the gha-runner-scale-set chart of GitHub's Actions Runner Controller:
#   helm install tokendyno oci://ghcr.io/actions/actions-runner-controller-charts/gha-runner-scale-set \
#     --namespace NAMESPACE-runners --values runners.yaml
# A runner holds no device and no Docker. It only sends the load, so it needs cores of its own.
githubConfigUrl: https://github.com/OWNER/REPOSITORY
githubConfigSecret: tokendyno-github-app
runnerScaleSetName: tokendyno # the hardware's `runs_on`
template:
  metadata:
    labels: {tokendyno/runner: "true"} # lets it through the engines' NetworkPolicy
    annotations: # or an autoscaler would evict it in the middle of a night
      karpenter.sh/do-not-disrupt: "true"
      cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
  spec:
    serviceAccountName: tokendyno
    containers:
      - name: runner
        # Not pinned: it cannot update itself, and GitHub stops serving a version 30 days after the next.
        image: ghcr.io/actions/actions-runner:latest
        imagePullPolicy: Always
        command: [/home/runner/run.sh]
        resources:
          requests: {cpu: "4", memory: 8Gi}
