package webhook

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
)

// messageID is the same for every delivery of a generation, on every node, and for nothing else.
func messageID(queue, id string, generation uint64) string {
	b := binary.BigEndian.AppendUint64(make([]byte, 0, 128), generation)
	b = binary.BigEndian.AppendUint32(b, uint32(len(queue)))
	digest := sha256.Sum256(append(append(b, queue...), id...))
	return "msg_" + hex.EncodeToString(digest[:16])
}

// sign is the symmetric signature of Standard Webhooks.
func sign(key []byte, id, timestamp string, body []byte) string {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(id + "." + timestamp + "."))
	mac.Write(body)
	return "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))
}
