package keeper

import (
	"encoding/binary"
	"encoding/json"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// An order goes from the holder to the keeper.
type order struct {
	ID     int
	Start  *startOrder // with the command's three standard files
	Kind   orderKind
	Signal int
	Within time.Duration
	files  []int
}

type orderKind int

const (
	orderNotify orderKind = iota + 1
	orderForward
	orderStop
)

// A startOrder has bytes for its texts, which JSON would alter if they were not UTF-8.
type startOrder struct {
	Path, WatchDir []byte
	Args, Env      [][]byte
	StopSignal     int
	Grace          time.Duration
}

// A report goes from the keeper to the holder. The first is empty, and says that
// the keeper is up. A command gets Errno, or else Exit, which Over may come ahead of.
type report struct {
	ID    int
	Errno syscall.Errno
	Over  bool
	Exit  *Exit
}

func texts(all [][]byte) (result []string) {
	for _, text := range all {
		result = append(result, string(text))
	}
	return result
}

func bytesOf(all []string) (result [][]byte) {
	for _, text := range all {
		result = append(result, []byte(text))
	}
	return result
}

// A link is one end of the socket. A message on it is a length, which carries
// any open files, and that many bytes of JSON.
type link struct{ *net.UnixConn }

// newLink takes fd over.
func newLink(fd int) (link, error) {
	file := os.NewFile(uintptr(fd), "keeper")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return link{}, err
	}
	return link{conn.(*net.UnixConn)}, nil
}

func send[Message order | report](to link, message Message, files ...int) error {
	body, err := json.Marshal(message)
	if err != nil {
		return err
	}
	var rights []byte
	if len(files) > 0 {
		rights = unix.UnixRights(files...)
	}
	frame := append(binary.NativeEndian.AppendUint32(nil, uint32(len(body))), body...)
	n, _, err := to.WriteMsgUnix(frame, rights, nil)
	if err == nil && n < len(frame) {
		_, err = to.Write(frame[n:])
	}
	return err
}

func receive[Message order | report](from link) (message Message, files []int, err error) {
	length, rights := make([]byte, 4), make([]byte, unix.CmsgSpace(3*4))
	n, rightsLength, _, _, err := from.ReadMsgUnix(length, rights)
	if err == nil {
		_, err = io.ReadFull(from, length[n:])
	}
	if err != nil {
		return message, nil, err
	}
	if controls, _ := unix.ParseSocketControlMessage(rights[:rightsLength]); len(controls) > 0 {
		files, _ = unix.ParseUnixRights(&controls[0])
	}
	body := make([]byte, binary.NativeEndian.Uint32(length))
	if _, err = io.ReadFull(from, body); err == nil {
		err = json.Unmarshal(body, &message)
	}
	return message, files, err
}
