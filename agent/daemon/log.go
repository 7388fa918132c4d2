package daemon

import (
	"io"

	"go.uber.org/zap"
	"go.uber.org/zap/buffer"
	"go.uber.org/zap/zapcore"

	"github.com/lastcalld/lastcall/agent/config"
)

// NewLog returns the daemon's log. For the journal, which has its own times, each
// line starts with its priority instead.
func NewLog(settings config.Log, to io.Writer, journal bool) *zap.Logger {
	layout := zapcore.EncoderConfig{
		TimeKey: "time", LevelKey: "level", MessageKey: "message", ConsoleSeparator: " ",
		EncodeTime: zapcore.ISO8601TimeEncoder, EncodeLevel: zapcore.LowercaseLevelEncoder, EncodeDuration: zapcore.StringDurationEncoder,
	}
	var encoder zapcore.Encoder
	switch {
	case settings.Format == config.LogJSON:
		encoder = zapcore.NewJSONEncoder(layout)
	case journal:
		layout.TimeKey, layout.LevelKey = "", ""
		fallthrough
	default:
		encoder = zapcore.NewConsoleEncoder(layout)
	}
	if journal {
		encoder = prioritized{encoder}
	}
	level, _ := zapcore.ParseLevel(settings.Level) // the config has checked it
	return zap.New(zapcore.NewCore(encoder, &logQueue{to: to}, level))
}

// prioritized puts a syslog priority, as sd-daemon(3) has them, before each line.
type prioritized struct{ zapcore.Encoder }

func (p prioritized) Clone() zapcore.Encoder { return prioritized{p.Encoder.Clone()} }

func (p prioritized) EncodeEntry(entry zapcore.Entry, fields []zapcore.Field) (*buffer.Buffer, error) {
	line, err := p.Encoder.EncodeEntry(entry, fields)
	if err != nil {
		return nil, err
	}
	priority := "<3>"
	switch entry.Level {
	case zap.DebugLevel:
		priority = "<7>"
	case zap.InfoLevel:
		priority = "<6>"
	case zap.WarnLevel:
		priority = "<4>"
	}
	text := priority + line.String()
	line.Reset()
	line.AppendString(text)
	return line, nil
}
