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
  spec:
    serviceAccountName: tokendyno
    containers:
      - name: runner
        image: ghcr.io/actions/actions-runner:2.338.2
        command: [/home/runner/run.sh]
        resources:
          requests: {cpu: "4", memory: 8Gi}
