package health

import (
	"fmt"
	"net"
	"strconv"

	"github.com/snowfence/snowfence/internal/redisconn"
)

// A replica lags when it has been silent for maxLagSeconds, or is behind by more than that many seconds of the
// master's input plus lagAllowance. A fixed number of bytes would take every bulk load for a fault.
const (
	maxLagSeconds = 5
	lagAllowance  = 16 << 20
)

// replica is a node that the sentinels or the cluster list under a master.
type replica struct {
	*node
	// barred is set if they would not promote it.
	barred bool
	// linkDown is their word on its link, which counts when the replica withholds INFO.
	linkDown bool
}

func (v *verdict) judgeStandalone(master *node) []shard {
	s := shard{master: master}
	switch {
	case master.fault != nil:
		v.addFault(master)
	case master.role == roleReplica:
		v.add(MasterIsReplica, master.address,
			"%s is a replica and takes no writes. Use the master's address, or Sentinel mode to follow failovers.", master.address)
	case master.role == "":
		v.add(TopologyUnknown, master.address,
			"%s answers, but neither HELLO nor INFO says that it is a master. That is normal behind a proxy.", master.address)
	}
	if !master.serving() {
		return []shard{s}
	}
	// The replicas are not asked: those of a managed service are out of reach, and the master knows enough.
	for _, link := range replicaLinks(master.info) {
		s.replicas = append(s.replicas, replica{node: &node{address: link.address}})
	}
	switch {
	case master.info["connected_slaves"] == "":
		v.replicationUnknown()
	case master.info.Int("connected_slaves") == 0:
		v.noReplica(master)
	default:
		v.judgeLinks(master)
		v.add(FailoverUnknown, "", "There is a replica, but nothing in sight would promote it. A managed service does so "+
			"itself; otherwise run Sentinel and use Sentinel mode.")
	}
	return []shard{s}
}

// judgeReplicas asks whether one of a shard's replicas could take over with the master's data.
func (v *verdict) judgeReplicas(s shard) {
	if !s.master.serving() {
		return // every link is down then, which is no news
	}
	if len(s.replicas) == 0 {
		v.noReplica(s.master)
		return
	}
	v.judgeLinks(s.master)
	promotable := false
	for _, r := range s.replicas {
		promotable = v.judgeReplica(r, s.master) && !r.barred || promotable
	}
	if !promotable {
		v.add(NoPromotableReplica, s.master.address, "No replica of %s could take over. Repair the replicas, and see that one has "+
			"a replica-priority above 0 (Sentinel) or cluster-replica-no-failover off (Cluster).", s.master.address)
	}
}

// judgeReplica reports whether r follows master, as far as can be seen.
func (v *verdict) judgeReplica(r replica, master *node) bool {
	if r.fault != nil {
		v.addDetailed(ReplicaUnavailable, r.address, r.fault.detail, fmt.Sprintf(
			"Replica %s %s If it is gone for good, remove it with SENTINEL RESET or CLUSTER FORGET.", r.address, r.fault.words))
		return false
	}
	linkDown := r.linkDown
	if r.info == nil || master.info == nil {
		v.replicationUnknown()
	} else {
		// The ids differ when the replica's link is up, but to some other server.
		linkDown = r.info["master_link_status"] != "up" || r.info["master_replid"] != master.info["master_replid"]
	}
	if linkDown {
		v.linkDown(r.address, master)
	}
	return !linkDown
}

// judgeLinks takes the master's view of its replicas.
func (v *verdict) judgeLinks(master *node) {
	inputPerSecond, _ := strconv.ParseFloat(master.info["instantaneous_input_kbps"], 64)
	allowed := lagAllowance + int64(maxLagSeconds*inputPerSecond*1024)
	for _, link := range replicaLinks(master.info) {
		behind := master.info.Int("master_repl_offset") - link.offset
		switch {
		case !link.online:
			v.linkDown(link.address, master)
		case link.lagSeconds >= maxLagSeconds || behind > allowed:
			v.addDetailed(ReplicaLagging, link.address, fmt.Sprintf("%d bytes behind, last heard %d s ago", behind, link.lagSeconds),
				fmt.Sprintf("Replica %s lags behind %s, so a failover would lose writes. Check its CPU, disk and network.",
					link.address, master.address))
		}
	}
}

func (v *verdict) noReplica(master *node) {
	v.add(NoReplica, master.address, "%s has no replica, so its loss sends all its reads to the database. Add one.", master.address)
}

func (v *verdict) linkDown(address string, master *node) {
	v.add(ReplicaLinkDown, address, "Replica %s is not in sync with %s. Unless a first sync is under way, check its "+
		"replicaof, masterauth and log.", address, master.address)
}

func (v *verdict) replicationUnknown() {
	v.add(ReplicationUnknown, "", "The state of replication cannot be seen. Grant the user +info.")
}

// replicaLink is a "slaveN" line of a master's INFO.
type replicaLink struct {
	address            string
	online             bool
	offset, lagSeconds int64
}

func replicaLinks(info redisconn.Info) []replicaLink {
	var links []replicaLink
	for i := 0; info["slave"+strconv.Itoa(i)] != ""; i++ {
		fields := subfields(info["slave"+strconv.Itoa(i)])
		links = append(links, replicaLink{
			address: net.JoinHostPort(fields["ip"], fields["port"]), online: fields["state"] == "online",
			offset: fields.Int("offset"), lagSeconds: fields.Int("lag"),
		})
	}
	return links
}
