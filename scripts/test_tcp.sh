#!/usr/bin/env bash
# Runs a command as two MPI ranks in two network namespaces, and checks that at least a megabyte
# crossed the link between them. It needs root.
set -euo pipefail
hosts=(10.213.0.1 10.213.0.2)
folder=$(mktemp -d)
name=faltung-$$
trap 'for host in "${hosts[@]}"; do ip netns delete "$name-$host"; done; rm -rf "$folder"' EXIT

for host in "${hosts[@]}"; do ip netns add "$name-$host"; done
ip link add wire netns "$name-${hosts[0]}" type veth peer name wire netns "$name-${hosts[1]}"
for host in "${hosts[@]}"; do
    ip -n "$name-$host" address add "$host/24" dev wire
    ip -n "$name-$host" link set wire up
    ip -n "$name-$host" link set lo up
done

# This stands in for ssh. A host name of its own keeps Open MPI from taking the two for one machine.
cat >"$folder/enter" <<END
#!/bin/sh
host=\$1
shift
exec ip netns exec "$name-\$host" unshare --uts sh -c "hostname host-\${host##*.}; \$*"
END
chmod +x "$folder/enter"

FALTUNG_THREADS=1 "$folder/enter" "${hosts[0]}" mpirun --allow-run-as-root --timeout 300 \
    --host "${hosts[0]},${hosts[1]}" --bind-to none -x FALTUNG_THREADS \
    --mca plm_rsh_agent "$folder/enter" --mca btl tcp,self "${@@Q}"
bytes=$(ip netns exec "$name-${hosts[1]}" cat /sys/class/net/wire/statistics/tx_bytes)
echo "the second rank sent $bytes bytes"
((bytes > 1000000))
