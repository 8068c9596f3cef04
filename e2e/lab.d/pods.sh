# shellcheck shell=bash
# A real kubelet for one site, with containerd, the scheduler and kube-proxy. Nothing can be pulled, so
# its images are built here. All of it is inside the site's namespaces, and a cgroup of the lab's own.

cgroups() { findmnt --noheadings --types cgroup,cgroup2 --output TARGET | sed "s|\$|/decent-lab-$(cksum <<<"$D" | cut -d' ' -f1)|"; }

remove_cgroups() { cgroups | while read -r dir; do [[ ! -d $dir ]] || await "$dir to go" find "$dir" -depth -type d -exec rmdir {} +; done; }

# Becomes the command, in the lab's cgroups.
# shellcheck disable=SC2016
IN_CGROUPS='for dir in $0; do echo 0 >"$dir/cgroup.procs"; done; exec "$@"'

start_pods() {
    local site=$1 files=$D/$1/pods dir setting
    mkdir -p "$files"/{cni,lib,log,sys,volume}
    for dir in $(cgroups); do
        mkdir -p "$dir"
        for setting in cpuset.{cpus,mems}; do
            [[ ! -f $dir/../$setting ]] || cat "$dir/../$setting" >"$dir/$setting"
        done
    done
    # The kubelet would set these for the whole machine.
    for setting in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1; do
        echo "${setting#*=}" >"$files/sys/${setting//[\/=]/.}"
        inside "$site" mount --bind "$files/sys/${setting//[\/=]/.}" "/proc/sys/${setting%=*}"
    done
    inside "$site" sh -ec "mount --make-rshared /; mount -t tmpfs tmpfs /run; mount --bind $files/lib /var/lib; mount --bind $files/log /var/log
        mkdir -p /var/lib/kubelet; echo 1 >/proc/sys/net/ipv4/ip_forward; ip route add 10.96.0.0/16 dev switch"
    echo '{"cniVersion": "0.4.0", "name": "lab", "plugins": [{"type": "bridge", "bridge": "pods", "isDefaultGateway": true, "ipMasq": true,
        "hairpinMode": true, "ipam": {"type": "host-local", "subnet": "10.88.0.0/24"}}]}' >"$files/cni/lab.conflist"
    cat >"$files/containerd.toml" <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:lab"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "$files/cni"}
END
    cat >"$files/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
cgroupRoot: /$(cgroups | head -1 | xargs basename)
oomScoreAdj: 0
failSwapOn: false
address: 192.168.0.1
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 1Mi}
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
END
    local admin=--kubeconfig=$D/$site/admin.kubeconfig
    daemon "$site" containerd sh -c "$IN_CGROUPS" "$(cgroups)" containerd --config "$files/containerd.toml"
    daemon "$site" scheduler kube-scheduler "$admin" --secure-port=0 --leader-elect=false
    start_sshd "$site"
    build_base "$site"
    daemon "$site" kubelet kubelet "$admin" --config "$files/kubelet.yaml" --node-ip 192.168.0.1
    daemon "$site" proxy kube-proxy "$admin" --cluster-cidr 10.88.0.0/24 --oom-score-adj 0 --conntrack-max-per-core 0 \
        --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
    # It stands in for a cloud's load balancer: kube-proxy does the rest.
    daemon "$site" balancer bash -c "kubectl get services -A --watch --no-headers | while read -r namespace name type _ address _; do
        [[ \$type/\$address != 'LoadBalancer/<pending>' ]] || kubectl patch service -n \$namespace \$name --subresource status --type merge \\
            -p '{\"status\": {\"loadBalancer\": {\"ingress\": [{\"ip\": \"$(address "$site")\"}]}}}'; done"
    kube "$site" create -f - >/dev/null <<END
apiVersion: v1
kind: PersistentVolume
metadata: {name: lab}
spec:
  capacity: {storage: 1Ti}
  accessModes: [ReadWriteOnce, ReadWriteMany]
  local: {path: $files/volume}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: Exists}]}]}}
END
    await "the node of $site" kube "$site" wait --for condition=Ready "node/$site" --timeout 0
}

# The login node's own sshd, at 192.168.0.1:2222. `ssh hawk` reaches the site's ordinary account there.
start_sshd() {
    local site=$1 home=$D/$1/home
    mkdir -p "$home/.ssh"
    ssh-keygen -q -t ed25519 -N '' -f "$home/.ssh/host"
    ssh-keygen -q -t ed25519 -N '' -f "$D/$site/pods/key"
    cp "$D/$site/pods/key.pub" "$home/.ssh/authorized_keys"
    install "$repo/.tools/servers/usr/sbin/sshd" "$D/$site/programs"
    echo "echo Welcome; export SLURM_CONF=$D/$site/slurm.conf" >"$home/.bash_profile"
    chown -R 4242 "$home"
    printf '%s\n' "Host hawk" "HostName 192.168.0.1" "Port 2222" "User $ACCOUNT" "IdentityFile $D/$site/pods/key" \
        "UserKnownHostsFile $D/$site/pods/known" "StrictHostKeyChecking accept-new" >"$D/$site/pods/ssh_config"
    inside "$site" sh -ec "mount --bind $D/$site/pods/ssh_config /etc/ssh/ssh_config; install -d -m 1730 -g crontab /var/spool/cron/crontabs"
    daemon "$site" sshd setpriv --reuid "$ACCOUNT" --regid nogroup --clear-groups "$D/$site/programs/sshd" -D -e -f /dev/null \
        -h "$home/.ssh/host" -o ListenAddress=192.168.0.1:2222 -o StrictModes=no -o PidFile=none
}

# image SITE NAME OPTION…: builds an image, and gives it to the site's kubelet.
image() {
    local archive=$D/$1/pods/image.tar
    inside "$1" buildah --storage-driver vfs build --quiet --pull-never --isolation chroot --tag "$2" "${@:3}" >/dev/null
    rm -f "$archive"
    inside "$1" buildah --storage-driver vfs push --quiet "$2" "docker-archive:$archive:$2"
    await "containerd" inside "$1" ctr version
    inside "$1" ctr --namespace k8s.io images import "$archive" >/dev/null
}

# localhost/base:lab has what a distroless image has: the C library and the authorities.
build_base() {
    local root=$D/$1/pods/base
    mkdir -p "$root"/{base,pause}
    # shellcheck disable=SC2046
    cp --parents --dereference $(ldd "$BIN/decent-operator" | grep -o '/[^ ]*') /etc/ssl/certs/ca-certificates.crt "$root/base"
    cp /bin/busybox "$root/pause/sleep"
    printf 'FROM scratch\nCOPY base /\n' >"$root/base.file"
    printf 'FROM scratch\nCOPY pause /\nUSER 65535\nENTRYPOINT ["/sleep", "1000d"]\n' >"$root/pause.file"
    image "$1" localhost/base:lab --file "$root/base.file" "$root"
    image "$1" localhost/pause:lab --file "$root/pause.file" "$root"
}

# build_operator SITE NAME: by the Dockerfile, from the lab's own binary.
build_operator() {
    local root=$D/$1/pods/binaries
    install -D -s "$BIN/decent-operator" "$root/decent-operator"
    printf 'FROM scratch\nCOPY decent-operator /\n' >"$root/Dockerfile"
    inside "$1" buildah --storage-driver vfs build --quiet --pull-never --isolation chroot --tag localhost/binaries "$root" >/dev/null
    image "$1" "$2" --build-arg BUILDER=localhost/base:lab --build-arg BASE=localhost/base:lab --build-arg BINARIES=localhost/binaries --file "$repo/Dockerfile" "$root"
}
