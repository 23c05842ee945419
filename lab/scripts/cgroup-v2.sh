#!/bin/bash
# Runs a command as root under Debian's kernel, with cgroup v2, in QEMU. The guest sees this machine's files but cannot
# change them, and has no network: whatever the command installs on first use must be there already.
# It is emulated, unless ACCEL=kvm.
set -euo pipefail

if ! command -v qemu-system-x86_64 busybox cpio depmod mkfs.ext4 | wc -l | grep -qx 5; then
  apt-get update -qq
  apt-get install -qq --yes --no-install-recommends qemu-system-x86 busybox cpio kmod e2fsprogs
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

kernel=${LAB_CACHE:-$HOME/.cache/modelshard}/kernel
if [[ ! -e $kernel/.installed ]]; then
  (cd "$work" && apt-get download -qq "$(apt-cache depends linux-image-amd64 | awk '/Depends/ { print $2; exit }')")
  dpkg-deb --extract "$work"/*.deb "$kernel"
  depmod --basedir "$kernel" "$(ls "$kernel/lib/modules")"
  touch "$kernel/.installed"
fi

drivers=(virtio_pci virtio_blk 9pnet_virtio 9p overlay crc32c_generic ext4)
mkdir -p "$work"/initramfs/{dev,host,disk,guest}
{
  command -v busybox
  ldd "$(command -v busybox)" | grep -o '/[^ ]*' || true
} | xargs cp --parents --dereference --target-directory "$work/initramfs"
modprobe --dirname "$kernel" --set-version "$(ls "$kernel/lib/modules")" --all --show-depends "${drivers[@]}" |
  awk '$1 == "insmod" && !seen[$2]++ { print $2 }' >"$work/drivers"
xargs cp --target-directory "$work/initramfs" <"$work/drivers"

# /tmp is the disk itself: containers need a real file system, and its page cache is what is being tested.
cat >"$work/initramfs/init" <<EOF
#!$(command -v busybox) sh
for driver in $(xargs basename --multiple <"$work/drivers" | xargs); do busybox insmod /\$driver 2>/dev/null; done
busybox mount -t devtmpfs dev /dev
busybox mount -t 9p -o ro,cache=loose,msize=512000 host /host
busybox mount -t ext4 /dev/vda /disk
busybox mkdir -m 1777 /disk/tmp /disk/upper /disk/work
busybox mount -t overlay -o lowerdir=/host,upperdir=/disk/upper,workdir=/disk/work guest /guest
busybox mount --bind /disk/tmp /guest/tmp
busybox cp /run.sh /guest/run.sh
exec busybox switch_root /guest /bin/bash /run.sh
EOF
chmod +x "$work/initramfs/init"
cat >"$work/initramfs/run.sh" <<EOF
export HOME=${HOME@Q} PATH=${PATH@Q} LAB_CACHE=${kernel%/*} LAB_PATIENCE=15 CI=true
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
mkdir /dev/pts /dev/shm
mount -t devpts pts /dev/pts
ln -s /proc/self/fd /dev/fd
mount -t cgroup2 cgroup2 /sys/fs/cgroup
echo +cpu +cpuset +hugetlb +io +memory +pids >/sys/fs/cgroup/cgroup.subtree_control
rm -rf /lib/modules
ln -s ${kernel@Q}/lib/modules /lib/modules
ip link set lo up
cd ${PWD@Q}
uname -sr
${*@Q}
echo "the guest's command ended with \$?"
busybox poweroff -f
EOF
(cd "$work/initramfs" && find . | cpio --quiet --create --format=newc) >"$work/initrd"
mkfs.ext4 -q "$work/disk" 16G

timeout --foreground 1h qemu-system-x86_64 -accel "${ACCEL:-tcg}" -cpu max -smp 2 -m 8G -nic none -nographic -no-reboot \
  -kernel "$kernel"/boot/vmlinuz-* -initrd "$work/initrd" -append 'console=ttyS0 quiet panic=-1 mitigations=off' \
  -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
  -drive "file=$work/disk,format=raw,if=virtio,cache=unsafe" </dev/null | tee "$work/console"
grep -q "the guest's command ended with 0" "$work/console"
