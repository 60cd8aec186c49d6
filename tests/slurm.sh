#!/bin/sh
# Runs a command beside a private Slurm: two nodes, both on this machine's loopback, each with a
# pretend GPU and more cores and memory than it has. Needs Debian's slurm-wlm and munge, no root.
#   sh tests/slurm.sh snakemake --profile profiles/slurm --slurm-status-command squeue
set -eu
PATH=$PATH:/usr/sbin
dir=$(mktemp -d)
pids=
trap 'scancel --user "$(id -un)" 2>/dev/null || :; kill $pids 2>/dev/null || :; wait; rm -rf "$dir"' EXIT
trap 'exit 143' INT TERM
chmod 755 "$dir"
mkdir "$dir/state" "$dir/a" "$dir/b"
ports=$(python3 -c '
import socket
print(*(s.getsockname()[1] for s in [socket.create_server(("127.0.0.1", 0)) for _ in "abc"]))')
controller=${ports%% *} first=$(echo "$ports" | cut -d' ' -f2) second=${ports##* }
host=$(hostname -s)
node="NodeHostname=$host NodeAddr=127.0.0.1 CPUs=16 RealMemory=64000 Gres=gpu:1"

export SLURM_CONF="$dir/slurm.conf"
cat >"$SLURM_CONF" <<EOF
ClusterName=test
SlurmctldHost=$host(127.0.0.1)
SlurmctldPort=$controller
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthInfo=socket=$dir/munge.socket
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/%n
SlurmctldPidFile=$dir/controller.pid
SlurmdPidFile=$dir/%n.pid
SlurmctldLogFile=$dir/controller.log
SlurmdLogFile=$dir/%n.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=sched_interval=1,batch_sched_delay=0
MinJobAge=3600
GresTypes=gpu
NodeName=a Port=$first $node
NodeName=b Port=$second $node
PartitionName=all Nodes=a,b Default=YES State=UP
EOF
echo 'Name=gpu File=/dev/zero' >"$dir/gres.conf"

# Snakemake's executor takes SLURM_CONF out of a job's environment before it calls srun.
mkdir "$dir/bin"
printf '#!/bin/sh\nSLURM_CONF=%s exec %s "$@"\n' "$SLURM_CONF" "$(command -v srun)" >"$dir/bin/srun"
chmod +x "$dir/bin/srun"
PATH=$dir/bin:$PATH

(umask 077 && head -c 128 /dev/urandom >"$dir/munge.key")
munged --foreground --force --key-file "$dir/munge.key" --socket "$dir/munge.socket" \
    --pid-file "$dir/munge.pid" --seed-file "$dir/munge.seed" 2>"$dir/munge.log" &
pids=$!
until [ -S "$dir/munge.socket" ]; do kill -0 $pids; sleep 0.1; done
for daemon in slurmctld 'slurmd -N a' 'slurmd -N b'; do
    $daemon -D >/dev/null 2>&1 &
    pids="$! $pids"
done
tries=0
until [ "$(sinfo --noheader --states idle --format %D 2>/dev/null)" = 2 ]; do
    tries=$((tries + 1))
    [ $tries -lt 60 ] || { tail "$dir"/*.log; echo 'Slurm did not start' >&2; exit 1; }
    sleep 0.5
done
"$@"
