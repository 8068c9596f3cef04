# shellcheck shell=bash
# One site's control plane. Unless the site has pods, its operator runs as a plain process.

# kubeconfig SITE PORT TOKEN
kubeconfig() {
    cat <<END
apiVersion: v1
kind: Config
clusters: [{name: $1, cluster: {server: "https://127.0.0.1:$2", certificate-authority-data: $(base64 -w0 "$D/$1/kube/ca.crt")}}]
users: [{name: $1, user: {token: "$3"}}]
contexts: [{name: $1, context: {cluster: $1, user: $1, namespace: default}}]
current-context: $1
END
}

kube() { kubectl --kubeconfig "$D/$1.kubeconfig" --cache-dir "$D/$1/kube/cache" "${@:2}"; }

create_kubernetes() (
    local site=$1 token key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 3650)
    umask 077
    mkdir "$D/$site/kube"
    cd "$D/$site/kube" || exit
    # kube-rs will not take a self-signed CA for the server's own certificate.
    openssl req -x509 "${key[@]}" -subj "/CN=lab $site" -keyout ca.key -out ca.crt 2>/dev/null
    openssl req -x509 "${key[@]}" -subj /CN=apiserver -CA ca.crt -CAkey ca.key -keyout server.key -out server.crt \
        -addext subjectAltName=IP:127.0.0.1,IP:10.96.0.1 -addext basicConstraints=CA:FALSE 2>/dev/null
    openssl ecparam -name prime256v1 -genkey -noout -out accounts.key
    token=$(openssl rand -hex 16)
    echo "$token,admin,admin,system:masters" >tokens.csv
    detach world "$D/$site.gate.pid" lab-gate "$D/$site.port" "$(space "$site")"
    await "the gate of $site" test -s "$D/$site.port"
    kubeconfig "$site" "$(<"$D/$site.port")" "$token" >"$D/$site.kubeconfig"
    kubeconfig "$site" 6443 "$token" >"$D/$site/admin.kubeconfig"
)

start_kubernetes() {
    local site=$1 files=$D/$1/kube
    local reach=(--bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none)
    local controllers=(--controllers='garbage-collector-controller,namespace-controller,serviceaccount-controller,clusterrole-aggregation-controller')
    if [[ $site == "$PODS" ]]; then
        reach=(--advertise-address=192.168.0.1 --kubelet-preferred-address-types=InternalIP)
        controllers=("--root-ca-file=$files/ca.crt" --kube-api-qps=200)
    fi
    daemon "$site" etcd etcd --data-dir "$files/etcd" --logger zap --log-level warn \
        --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 --listen-peer-urls http://127.0.0.1:2380
    # This etcd is too old for streaming lists: with WatchList on, watches deliver nothing.
    daemon "$site" apiserver kube-apiserver --etcd-servers=http://127.0.0.1:2379 --secure-port=6443 \
        "${reach[@]}" --feature-gates=WatchList=false \
        "--tls-cert-file=$files/server.crt" "--tls-private-key-file=$files/server.key" "--token-auth-file=$files/tokens.csv" \
        --authorization-mode=RBAC --service-cluster-ip-range=10.96.0.0/16 --service-account-issuer=https://lab.invalid \
        "--service-account-key-file=$files/accounts.key" "--service-account-signing-key-file=$files/accounts.key"
    await "the apiserver of $site" kube "$site" get --raw /readyz
    daemon "$site" controllers kube-controller-manager "--kubeconfig=$D/$site/admin.kubeconfig" --secure-port=0 --leader-elect=false \
        "${controllers[@]}"
}

# The operator gets only the chart's rights. The service proxy leads to it through a Pod
# that never runs, but has the site's address.
install_operator() {
    local site=$1
    {
        printf '%s\n' 'apiVersion: v1' 'kind: Namespace' 'metadata: {name: decentsched}'
        helm template "$repo/charts/decentsched" --namespace decentsched --set-string "site=$site" --set 'rbac.secretNamespaces={default}' \
            --show-only 'templates/*-rights.yaml'
        echo ---
        sed "s/SITE_ADDRESS/$(address "$site")/" "$repo/e2e/lab.d/operator.yaml"
    } | kube "$site" create -f "$repo/crds/yaml" -f - >/dev/null
    kube "$site" -n decentsched patch pod operator --subresource status --type merge \
        -p "{\"status\": {\"podIP\": \"$(address "$site")\", \"podIPs\": [{\"ip\": \"$(address "$site")\"}]}}" >/dev/null
    (umask 077 && kubeconfig "$site" 6443 "$(kube "$site" -n decentsched create token operator --duration 8760h)" >"$D/$site/operator.kubeconfig")
    kube "$site" wait --for condition=Established crd --all >/dev/null
}
